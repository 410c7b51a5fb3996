"""A column's values as SQLite keys that sort as pandas sorts the column, one chunk at a time."""

from datetime import date, time
from decimal import Decimal
from typing import Any

import pandas as pd

from parity.data import Chunk
from parity.errors import InputError
from parity.records.instants import date_patterns, parse_instants
from parity.records.options import DateOrder

Key = int | float | str | bytes
_LAST = b"\xff" * 16
"""For a null. SQLite sorts blobs after numbers and texts."""
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_INSTANT_BYTES = 12
_REVERSED_DIGITS = str.maketrans("0123456789", "9876543210")


class SortKeys:
    def __init__(self, table_name: str) -> None:
        self._table_name = table_name
        self._ranks: dict[object, int] = {}
        self._kinds: set[type] = set()

    def of(self, column: "pd.Series[Any]") -> list[Key]:
        if (nulls := column.isna()).any():
            keys = iter(self.of(column[~nulls]))
            return [_LAST if is_null else next(keys) for is_null in nulls.tolist()]
        if isinstance(column.dtype, pd.CategoricalDtype):
            ranks = [self._ranks.setdefault(each, len(self._ranks)) for each in column.cat.categories]
            return [ranks[code] for code in column.cat.codes.tolist()]
        if column.dtype.kind in "mM":
            return _instant_keys(column)
        if column.dtype.kind in "bif" or isinstance(column.dtype, pd.StringDtype):
            return column.tolist()
        values = column.tolist()
        self._kinds |= {Decimal if issubclass(kind, int | float) else kind for kind in set(map(type, values))}
        if len(self._kinds) > 1 or not all(
            issubclass(kind, str | bytes | Decimal | date | time) for kind in self._kinds
        ):
            raise InputError(
                f"{self._table_name}: the values of {column.name!r} have no order. Use only text, or numbers."
            )
        return list(map(_object_key, values))


def _object_key(value: Any) -> Key:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date | time) else _number_key(Decimal(value))


def _number_key(number: Decimal) -> str:
    """Exact at any size, which SQLite's own numbers are not."""
    if not number:
        return "1"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    size = f"{10**9 + number.adjusted():010}{digits}" if number.is_finite() else "9"
    return f"2{size}" if number > 0 else f"0{size.translate(_REVERSED_DIGITS)}~"


def _instant_keys(column: "pd.Series[Any]") -> list[Key]:
    """In nanoseconds, whatever unit pandas chose for this chunk. Those outgrow 64 bits."""
    scale, middle = _NANOSECONDS[column.dt.unit], 1 << (_INSTANT_BYTES * 8 - 1)
    return [(count * scale + middle).to_bytes(_INSTANT_BYTES) for count in column.astype("int64").tolist()]


def step_between(earlier: Key, later: Key) -> object:
    if isinstance(earlier, bytes) and isinstance(later, bytes):
        return int.from_bytes(later) - int.from_bytes(earlier)
    assert isinstance(earlier, int | float) and isinstance(later, int | float)
    # Steps such as 0.1 differ in their last bits.
    return round(later - earlier, 9)


class TimeKeys:
    """How a time column reads is known only at its end, so each reading that is still possible is kept."""

    READINGS = 3
    """ISO 8601, and at most two patterns."""

    def __init__(self, name: str, order: DateOrder | None) -> None:
        self._name, self._order = name, order
        self._patterns: dict[int, str] | None = None
        self._deciding: dict[int, tuple[str, str]] = {}
        """By row, the value and the place of each time that rules a reading out, or tells two apart."""
        self._rivals_differ = False

    def of(self, chunk: Chunk[pd.DataFrame]) -> list[list[Key] | None]:
        column = chunk.items[self._name]
        readings: list[list[Key] | None] = [None] * self.READINGS
        if column.dtype.kind == "M":
            readings[0] = _instant_keys(column)
        elif pd.api.types.is_numeric_dtype(column):
            readings[0] = (
                [each.to_bytes(8) for each in column.tolist()]
                if column.dtype == "uint64"
                else column.tolist()
            )
        else:
            for at, keys in self._parsed(column.astype(str).str.strip(), chunk).items():
                readings[at] = keys
        return readings

    def _parsed(self, written: "pd.Series[Any]", chunk: Chunk[pd.DataFrame]) -> dict[int, list[Key]]:
        def keep(row: int) -> None:
            self._deciding[chunk.start + row] = written.iloc[row], chunk.place(row)

        if self._patterns is None:
            self._patterns = dict(enumerate(["ISO8601", *date_patterns(written.iloc[0], self._order)]))
            keep(0)
        parsed = {}
        for at, pattern in list(self._patterns.items()):
            instants = pd.to_datetime(written, errors="coerce", utc=True, format=pattern)
            if instants.isna().any():
                keep(int(instants.isna().to_numpy().argmax()))
                del self._patterns[at]
            else:
                parsed[at] = instants
        if {1, 2} <= parsed.keys() and not self._rivals_differ and not parsed[1].equals(parsed[2]):
            self._rivals_differ = True
            keep(int((parsed[1] != parsed[2]).to_numpy().argmax()))
        if not parsed:
            self.reading()
        return {at: _instant_keys(instants) for at, instants in parsed.items()}

    def reading(self) -> int:
        """The one that holds. The deciding rows alone raise the error that the whole column would."""
        if self._patterns is None:
            return 0
        values, places = zip(*(self._deciding[row] for row in sorted(self._deciding)), strict=True)
        parse_instants(pd.Series(values, name=self._name, dtype=object), self._order, places.__getitem__)
        return min(self._patterns)
