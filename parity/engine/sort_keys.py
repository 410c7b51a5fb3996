"""Turns a column's values into SQLite keys that sort as pandas sorts the column, one chunk at a time."""

from datetime import date, time
from decimal import Decimal
from typing import Any

import pandas as pd

from parity.records.instants import as_numbers
from parity.records.layout import unsortable

Key = int | float | str | bytes
_LAST = b"\xff" * 16
"""The key of a null, which comes last because SQLite sorts blobs after numbers and texts."""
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
            raise unsortable(self._table_name, [column.name])
        return list(map(_object_key, values))


def _object_key(value: Any) -> Key:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date | time) else _number_key(Decimal(value))


def _number_key(number: Decimal) -> str:
    """Returns a key that is exact at any size, which SQLite's own numbers are not."""
    if not number:
        return "1"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    size = f"{10**9 + number.adjusted():010}{digits}" if number.is_finite() else "9"
    return f"2{size}" if number > 0 else f"0{size.translate(_REVERSED_DIGITS)}~"


def _instant_keys(column: "pd.Series[Any]") -> list[Key]:
    """Counts in nanoseconds, whatever unit pandas chose for this chunk. Such counts outgrow 64 bits."""
    scale, middle = _NANOSECONDS[column.dt.unit], 1 << (_INSTANT_BYTES * 8 - 1)
    return [(count * scale + middle).to_bytes(_INSTANT_BYTES) for count in as_numbers(column)]


def time_keys(instants: "pd.Series[Any]") -> list[Key]:
    """Returns the keys of a time column's instants, which `instant_of` turns back into numbers."""
    if instants.dtype.kind == "M":
        return _instant_keys(instants)
    if instants.dtype == "uint64":  # SQLite's integers are signed.
        return [each.to_bytes(8) for each in instants.tolist()]
    return instants.tolist()


def instant_of(key: float | bytes) -> float:
    return int.from_bytes(key) if isinstance(key, bytes) else key
