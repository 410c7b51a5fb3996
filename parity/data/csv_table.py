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
from parity.data.delimited import Rows, row_chunks, write_row
from parity.data.dialect import Dialect, find_dialect
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_NULLS = "#N/A N/A|#N/A|#NA|-1.#IND|-1.#QNAN|-NaN|-nan|1.#IND|1.#QNAN|<NA>|N/A|NA|NULL|NaN|None|n/a|nan|null"
_NUMBERS = ("whole", "negative", "fraction", "negative fraction")
_UNSIGNED = "integer 3 False"
"""The kind of an integer from 2**63 up to 2**64."""
_MOSTLY = 0.75


@cache
def _kinds(decimal: str) -> dict[str, str]:
    """The usual kinds of cell. pandas itself is asked about the others."""
    point, power = re.escape(decimal), r"[eE][-+]?[0-9]{1,2}"
    fraction = rf"(?:[0-9]{{1,18}}(?:{point}[0-9]*(?:{power})?|{power})|{point}[0-9]+)"
    return {
        "whole": r" *\+?[0-9]{1,18} *",
        "negative": r" *-[1-9][0-9]{0,17} *",
        "fraction": rf" *\+?{fraction} *",
        "negative fraction": rf" *-{fraction} *",
        "empty": "",
        "null": "|".join(map(re.escape, _NULLS.split("|"))),
        "boolean": "(?ai:true|false)",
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
def _run_of(kinds: frozenset[str], decimal: str) -> re.Pattern[str]:
    """Matches as many cells of these kinds as it can, each followed by a NUL."""
    patterns = [pattern for kind, pattern in _kinds(decimal).items() if kind in kinds]
    return re.compile(f"(?:(?:{'|'.join(patterns) or '(?!)'})\0)*+")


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
        self._numbers_before = 0

    def observe(self, cells: list[str], source: Source, lines: Sequence[int]) -> None:
        joined = "\0".join([*cells, ""])
        position = index = 0
        while True:
            run = _run_of(frozenset(self.witnesses), self._decimal).match(joined, position)
            assert run is not None
            if run.end() == len(joined):
                self._numbers_before += len(cells)
                return
            index += joined.count("\0", position, run.end())
            kind = _kind_of(cells[index], self._decimal)
            if kind == "text" and _UNSIGNED in self.witnesses and cells[index].lstrip().startswith("-"):
                # Among unsigned integers, pandas takes whatever starts with a minus for a negative one.
                kind = "negative text"
            self.witnesses.setdefault(kind, cells[index])
            self.places.setdefault(kind, (source, lines[index]))
            if kind == "text":
                self.mostly_numbers = self._are_mostly_numbers(cells)
                return
            position, index = run.end() + len(cells[index]) + 1, index + 1

    def _are_mostly_numbers(self, cells: list[str]) -> bool:
        number = re.compile("|".join(_kinds(self._decimal)[kind] for kind in _NUMBERS))
        sample = [cell for cell in cells[:1000] if cell]
        earlier = self._numbers_before if self.witnesses.keys() & _NUMBERS else 0
        return earlier + sum(bool(number.fullmatch(cell)) for cell in sample) >= _MOSTLY * (
            earlier + len(sample)
        )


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
                frame = self._typed(above + chunk.items.text, source, dialect).iloc[height:]
                if len(frame) != len(chunk):
                    raise InputError(
                        f"{source.name}: pandas finds other rows in it than its quotes mark. "
                        "Save it again as CSV, with one kind of line end."
                    )
                yield with_items(chunk, frame[self.columns])

    def _chunks(self, source: Source, dialect: Dialect) -> Iterator[Chunk[Rows]]:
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
        for chunk in self._chunks(source, dialect):
            for position, column in enumerate(columns):
                # After one text, no cell can change a column's type.
                if "text" not in column.witnesses:
                    column.observe(list(map(itemgetter(position), chunk.items.cells)), source, chunk.numbers)
            if all("text" in column.witnesses for column in columns):
                break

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
        if "text" in column.places:
            if column.mostly_numbers:
                source, line = column.places["text"]
                source.note(f"this cell of {name[:60]!r} is no number, so the whole column is text.", line)
            return
        doubtful = column.places.get("decimal comma")
        if doubtful is None and any(dialect.separator != "," for _, dialect in self._files):
            doubtful = column.places.get("thousands")
        if doubtful is not None and self._options.decimal is None:
            raise InputError(
                f"{doubtful[0].at(doubtful[1])}: the numbers in {name[:60]!r} seem to have a decimal comma. "
                "Add --decimal , to read them as numbers, or --decimal . to keep them as text."
            )
