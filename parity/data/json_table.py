"""JSON and JSONL files as one table, typed as `pandas.read_json` types the whole of it.

The first pass keeps the few rows that decide the types, and the second puts them above each chunk.
"""

import io
import math
import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, filterfalse, islice
from typing import Any

import pandas as pd

from parity.data.chunks import MAX_COLUMNS, Chunk, Unusable, convert_each, with_items
from parity.data.json_values import TOO_DEEP, json_texts, parse_value
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError
from parity.storage import MAX_NESTING, nested_too_deep

_Row = tuple[str, dict[str, Any]]
_ABSENT = object()
_MAYBE_NUMBER = re.compile(r"\s*+[-+]*+(?:[\d_.]*(?:e[-+]?[\d_]*)?|na[nt]|inf|infinity)\s*", re.I)


class JsonTable:
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        self._files, self._encoding, self._size = files, options.encoding, size
        self._witnesses: list[str] = []
        self._kinds: dict[str, set[object]] = {}
        self._faulty: set[int] = set()
        """The chunks from which rows are left out. The others need not be parsed twice."""
        for number, texts in enumerate(self._texts()):
            chunk, frame = self._checked(texts)
            if len(chunk) < len(texts):
                self._faulty.add(number)
            self._keep_new_kinds(chunk)
            self._keep_deciding_rows([text for text, _ in chunk.items], frame)
        self.columns = list(self._kinds)
        for name, dtype in _read(self._witnesses).dtypes.items():
            if dtype.kind == "M":
                files[0][0].note(f"pandas reads {str(name)[:60]!r} as dates, which records hold as numbers.")

    def __iter__(self) -> Iterator[Chunk[pd.DataFrame]]:
        for number, texts in enumerate(self._texts()):
            chunk, frame = (
                self._checked(texts) if number in self._faulty else (texts, self._read_below(texts.items))
            )
            yield with_items(chunk, frame.iloc[len(self._witnesses) :].reindex(columns=self.columns))

    def _texts(self) -> Iterator[Chunk[list[str]]]:
        for source, named in self._files:
            yield from json_texts(source, named, self._encoding, self._size)

    def _checked(self, texts: Chunk[list[str]]) -> tuple[Chunk[list[_Row]], pd.DataFrame]:
        chunk = convert_each(texts, _row)
        try:
            return chunk, self._read_below([text for text, _ in chunk.items])
        except InputError:
            chunk = convert_each(chunk, _readable)
            return chunk, self._read_below([text for text, _ in chunk.items])

    def _read_below(self, texts: list[str]) -> pd.DataFrame:
        try:
            return _read(self._witnesses + texts)
        except (ValueError, OverflowError, TypeError) as error:
            raise InputError(
                f"pandas cannot read {self._files[0][0].name} as a table ({type(error).__name__}). "
                "Give each key one type of value."
            ) from None

    def _keep_new_kinds(self, chunk: Chunk[list[_Row]]) -> None:
        records = [record for _, record in chunk.items]
        for key in dict.fromkeys(chain.from_iterable(records)):
            self._kinds.setdefault(key, set())
        if len(self._kinds) > MAX_COLUMNS:
            raise InputError(f"{chunk.file} has over {MAX_COLUMNS} keys, the limit for a table's columns.")
        rows: set[int] = set()
        for key, seen in self._kinds.items():
            values = [record.get(key, _ABSENT) for record in records]
            if seen.issuperset(map(_kind_of, _representatives(values))):
                continue
            kinds = list(map(_kind_of, values))
            rows.update(kinds.index(kind) for kind in set(kinds) - seen)
            seen.update(kinds)
        self._witnesses += [chunk.items[row][0] for row in sorted(rows)]

    def _keep_deciding_rows(self, texts: list[str], as_read: pd.DataFrame) -> None:
        """Whether a column holds dates, and in which unit, rests on its values. Only pandas can tell."""

        def changes_types(count: int) -> bool:
            frame = self._read_below(texts[:count]).iloc[: len(self._witnesses)]
            return not frame.equals(alone)

        if len(as_read) == len(self._witnesses) + len(texts) and as_read.iloc[: len(self._witnesses)].equals(
            self._read_below([])
        ):
            return  # No row was kept since the chunk was read, so that reading tells.
        while True:
            alone = self._read_below([])
            if not changes_types(len(texts)):
                return
            deciding = bisect_left(range(len(texts)), True, lo=1, key=changes_types) - 1
            self._witnesses.append(texts[deciding])
            texts = texts[:deciding] + texts[deciding + 1 :]


def _representatives(values: list[Any]) -> Iterator[Any]:
    """A few values that have all the kinds of the others."""
    types = set(map(type, values))
    for kind in types:
        alike: list[Any] = values if len(types) == 1 else [each for each in values if type(each) is kind]
        if kind is str:
            yield from set(filter(_MAYBE_NUMBER.fullmatch, alike))
            yield from islice(filterfalse(_MAYBE_NUMBER.fullmatch, alike), 1)
        elif kind is int:
            yield from (min(alike), max(alike), min(alike, key=lambda each: each if each >= 0 else math.inf))
        elif kind is float:
            yield from {(each.is_integer(), each != each): each for each in alike}.values()
        else:
            yield alike[0]


def _kind_of(value: Any) -> object:
    if type(value) is str:
        try:
            return str, _kind_of(int(value) if value.lstrip("+-").isdigit() else float(value))
        except ValueError:
            return str, value in ("", "NaT")
    if type(value) is int:
        return int, value < 0, value >= 2**63
    if type(value) is float:
        return float, value.is_integer(), value != value
    return type(value)


def _row(text: str) -> _Row:
    record = parse_value(text)
    if not isinstance(record, dict):
        raise Unusable("not a JSON object, as a row of a table must be")
    if text.count("[") + text.count("{") > MAX_NESTING and nested_too_deep(record):
        raise Unusable(TOO_DEEP)
    return text, record


def _readable(row: _Row) -> _Row:
    try:
        _read([row[0]], dtype=False, convert_dates=False)
    except (ValueError, OverflowError):
        raise Unusable("a value that pandas cannot read, such as an integer beyond 64 bits") from None
    return row


def _read(texts: list[str], **how: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # pandas comments on each of its guesses.
        warnings.simplefilter("ignore")
        frame: pd.DataFrame = pd.read_json(
            io.StringIO(f"[{','.join(texts)}]"), orient="records", convert_axes=False, **how
        )
    return frame
