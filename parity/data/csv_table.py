"""CSV and TSV files as one table, typed as `pandas.read_csv` types the whole of it.

pandas picks a column's type from the kinds of cell in it, and from which kind comes first. So the
first pass keeps the first cell of each kind, and the second puts those above each chunk.
"""

import io
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import pandas as pd

from parity.data.chunks import Chunk, with_items
from parity.data.delimited import row_chunks, rows_unlike, split_cells, write_row
from parity.data.dialect import Dialect, find_dialect
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_NULLS = "#N/A N/A|#N/A|#NA|-1.#IND|-1.#QNAN|-NaN|-nan|1.#IND|1.#QNAN|<NA>|N/A|NA|NULL|NaN|None|n/a|nan|null"
_NUMBERS = frozenset(("whole", "negative", "fraction", "negative fraction"))
_SAMPLE_ROWS = 500
_UNSIGNED = "integer 3 False"
"""The kind of an integer from 2**63 up to 2**64."""
_MOSTLY = 0.75


@cache
def _kinds(decimal: str) -> dict[str, str]:
    """The usual kinds of cell, for both `re` and RE2. pandas itself is asked about the others."""
    point, power = re.escape(decimal), r"[eE][-+]?[0-9]{1,2}"
    fraction = rf"(?:[0-9]{{1,18}}(?:{point}[0-9]*(?:{power})?|{power})|{point}[0-9]+)"
    return {
        "whole": r" *\+?[1-8]?[0-9]{1,18} *",
        "negative": r" *-(?:[1-9][0-9]{0,17}|[1-8][0-9]{18}) *",
        "fraction": rf" *\+?{fraction} *",
        "negative fraction": rf" *-{fraction} *",
        "empty": "",
        "null": "|".join(map(re.escape, _NULLS.split("|"))),
        "boolean": "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]",
    } | (
        {
            "thousands": r" *[-+]?[1-9][0-9]{0,2},[0-9]{3} *",
            "decimal comma": r" *[-+]?(?:[0-9]+|[0-9]{1,3}(?:\.[0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)? *",
        }
        if decimal == "."
        else {}
    )


@cache
def _classifier(decimal: str) -> re.Pattern[str]:
    return re.compile("|".join(f"({pattern})" for pattern in _kinds(decimal).values()))


@cache
def _any_of(kinds: frozenset[str], decimal: str) -> str:
    return "|".join([pattern for kind, pattern in _kinds(decimal).items() if kind in kinds] or [r"[^\s\S]"])


@cache
def _run_of(kinds: frozenset[str], decimal: str) -> re.Pattern[str]:
    """Matches as many cells of these kinds as it can, each followed by a NUL."""
    return re.compile(f"(?:(?:{_any_of(kinds, decimal)})\0)*+")


def _kind_of(cell: str, decimal: str) -> str:
    if (usual := _classifier(decimal).fullmatch(cell)) and usual.lastindex:
        return list(_kinds(decimal))[usual.lastindex - 1]
    if long := re.match(r"\s*[-+]?([0-9]{1,400})", cell, re.A):
        # pandas meets the overflow before it meets whatever follows the digits.
        value = int(long[0])
        size = sum(value >= edge for edge in (-(2**63), 0, 2**63, 2**64, 10**308))
        if not cell[long.end() :].strip(" "):
            return f"integer {size} {'-' in long[0]}"
        return _unusual_kind(cell, decimal, size)
    return _unusual_kind(cell, decimal, None)


@lru_cache(maxsize=1024)
def _unusual_kind(cell: str, decimal: str, size: int | None) -> str:
    # Below a float, or pandas 2 would take a fraction with many digits for text.
    value = _read(write_row([f"0{decimal}5"], ",") + write_row([cell], ","), sep=",", decimal=decimal).iloc[
        1, 0
    ]
    if not isinstance(value, str):
        return f"float {size} {cell.lstrip().startswith('-')}"
    try:
        # Where integers overflow, pandas lets Python try: `1_000` is then a number.
        int(cell)
    except ValueError:
        return "text"
    return "Python integer"


def _read(text: str, **how: Any) -> pd.DataFrame:
    # The first line is there to be skipped: at the very start, pandas would take U+FEFF for a BOM.
    content = io.BytesIO(b"-\n" + text.encode())
    frame: pd.DataFrame = pd.read_csv(
        content, header=None, skiprows=1, skip_blank_lines=False, low_memory=False, **how
    )
    return frame


class _Column:
    def __init__(self, decimal: str) -> None:
        self._decimal = decimal
        self.witnesses: dict[str, str] = {}
        """The first cell of each kind, in the order of the file."""
        self.places: dict[str, tuple[Source, int]] = {}
        self.mostly_numbers = False

    @property
    def is_text(self) -> bool:
        """After one text, no cell can change the column's type."""
        return "text" in self.witnesses

    @property
    def pattern(self) -> str | None:
        """Matches cells that would change nothing. None if none would."""
        return None if self.is_text else _any_of(frozenset(self.witnesses), self._decimal)

    def observe(self, cells: list[str], source: Source, lines: Sequence[int]) -> None:
        joined = "\0".join([*cells, ""])
        position = index = 0
        while not self.is_text:
            run = _run_of(frozenset(self.witnesses), self._decimal).match(joined, position)
            assert run is not None
            if run.end() == len(joined):
                return
            index += joined.count("\0", position, run.end())
            kind = _kind_of(cells[index], self._decimal)
            if kind == "text" and _UNSIGNED in self.witnesses and cells[index].lstrip().startswith("-"):
                # Among unsigned integers, pandas takes whatever starts with a minus for a negative one.
                kind = "negative text"
            self.witnesses.setdefault(kind, cells[index])
            self.places.setdefault(kind, (source, lines[index]))
            position, index = run.end() + len(cells[index]) + 1, index + 1

    def weigh_text(self, sample: list[str], rows_before: int) -> None:
        """Tells a column of text from one of numbers with a stray word, once its first text is found."""
        number = re.compile(_any_of(_NUMBERS, self._decimal))
        earlier = rows_before if self.witnesses.keys() & _NUMBERS else 0
        numbers = earlier + sum(bool(number.fullmatch(cell)) for cell in sample)
        self.mostly_numbers = numbers >= max(_MOSTLY * (earlier + sum(map(bool, sample))), 1)


def _surprising_rows(rows: list[str], dialect: Dialect, columns: list[_Column]) -> Iterator[list[int]]:
    """Batches of the rows that may hold a new kind of cell. What one batch teaches thins out the next."""
    pending: Sequence[int] = range(len(rows))
    candidates, count = rows, _SAMPLE_ROWS
    while pending:
        pending = [
            pending[at] for at in rows_unlike(candidates, dialect, [column.pattern for column in columns])
        ]
        if pending:
            yield pending[:count]
        pending, count = pending[count:], count * 8
        candidates = [rows[row] for row in pending]


class CsvTable:
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        self._options, self._size, self._decimal = options, size, options.decimal or "."
        self._files = [
            (source, dialect)
            for source, named in files
            if (dialect := find_dialect(source, options, "\t" if named == "tsv" else ","))
        ]
        self._columns: dict[str, _Column] = {}
        for source, dialect in self._files:
            self._survey(source, dialect)
        self.columns = self._settle_names()
        for name in self.columns:
            self._check_numbers(name, self._columns[name])

    def __iter__(self) -> Iterator[Chunk[pd.DataFrame]]:
        for source, dialect in self._files:
            witnesses = [list(self._columns[name].witnesses.values()) or [""] for name in dialect.columns]
            height = max(map(len, witnesses))
            above = "".join(
                write_row((cells[min(row, len(cells) - 1)] for cells in witnesses), dialect.separator)
                for row in range(height)
            )
            for chunk in self._chunks(source, dialect):
                frame = self._typed(above + "".join(chunk.items), source, dialect).iloc[height:]
                if len(frame) != len(chunk):
                    raise InputError(
                        f"{source.name}: pandas finds other rows in it than its quotes mark. "
                        "Save it again as CSV, with one kind of line end."
                    )
                yield with_items(chunk, frame[self.columns])

    def _chunks(self, source: Source, dialect: Dialect) -> Iterator[Chunk[list[str]]]:
        return row_chunks(source, dialect, self._options.encoding, self._size, for_table=True)

    def _typed(self, text: str, source: Source, dialect: Dialect) -> pd.DataFrame:
        try:
            frame = _read(text, sep=dialect.separator, skipinitialspace=dialect.padded, decimal=self._decimal)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"pandas cannot read {source.name} ({str(error).strip()}). Mend that value."
            ) from None
        frame.columns = pd.Index(dialect.columns)
        return frame

    def _survey(self, source: Source, dialect: Dialect) -> None:
        columns = [self._columns.setdefault(name, _Column(self._decimal)) for name in dialect.columns]
        rows_before = 0
        for chunk in self._chunks(source, dialect):
            unsettled = {at: column for at, column in enumerate(columns) if not column.is_text}
            if not unsettled:
                return
            for batch in _surprising_rows(chunk.items, dialect, columns):
                cells = split_cells([chunk.items[row] for row in batch], dialect)
                lines = [chunk.numbers[row] for row in batch]
                for at, column in unsettled.items():
                    column.observe(list(map(itemgetter(at), cells)), source, lines)
            if now_text := [at for at, column in unsettled.items() if column.is_text]:
                sample = split_cells(chunk.items[:_SAMPLE_ROWS], dialect)
                for at in now_text:
                    columns[at].weigh_text([row[at] for row in sample], rows_before)
            rows_before += len(chunk)

    def _settle_names(self) -> list[str]:
        first: list[str] = []
        for source, dialect in self._files:
            names = [
                name
                for name, written in zip(dialect.columns, dialect.header, strict=True)
                if written or self._columns[name].witnesses.keys() - {"empty"}
            ]
            if len(names) < len(dialect.header):
                source.note("columns with neither a name nor a value are skipped.")
            first = first or names
            if odd := sorted(set(first) ^ set(names)):
                raise InputError(
                    f"{source.name} and {self._files[0][0].name} are not one table: only one of them has "
                    f"the column {odd[0][:60]!r}. Check them one at a time."
                )
        return first

    def _check_numbers(self, name: str, column: _Column) -> None:
        stray = column.places.get("text") if column.mostly_numbers else None
        overflows = any(kind.startswith("integer") for kind in column.witnesses)
        if not (column.is_text or overflows) and column.witnesses.keys() & _NUMBERS:
            stray = column.places.get("Python integer")
        if stray is not None:
            stray[0].note(f"this cell of {name[:60]!r} is no number, so the whole column is text.", stray[1])
        if column.is_text:
            return
        doubtful = column.places.get("decimal comma")
        if doubtful is None and any(dialect.separator != "," for _, dialect in self._files):
            doubtful = column.places.get("thousands")
        if doubtful is not None and self._options.decimal is None:
            raise InputError(
                f"{doubtful[0].at(doubtful[1])}: the numbers in {name[:60]!r} seem to have a decimal comma. "
                "Add --decimal , to read them as numbers, or --decimal . to keep them as text."
            )
