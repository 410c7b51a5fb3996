"""Reads a time series' timestamps, and refuses those that read two ways."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from parity.errors import InputError
from parity.records.options import DateOrder
from parity.redaction import private

if TYPE_CHECKING:
    from pandas import Series

Place = Callable[[int], str]
"""Says where a row of the table, counted from 0, stands in the user's files."""

_ISO = 0


class _Timestamp(NamedTuple):
    written: str
    place: str


class TimeReader:
    """Reads a time column, whole or one chunk at a time.

    A reading is one way to parse the column: ISO 8601, or a pattern that its first value suggests. Which
    one holds is known only at the column's end, so each chunk is parsed by every reading that still fits.
    """

    READINGS = 3
    """The most readings that a column has: ISO 8601 and two patterns."""

    def __init__(self, column_name: object, order: DateOrder | None) -> None:
        self._column_name, self._order = column_name, order
        self._patterns: dict[int, str] | None = None
        """The pattern of each reading that has parsed every row so far."""
        self._rows_parsed: Counter[int] = Counter()
        self._first_failure: dict[int, _Timestamp] = {}
        self._first_ambiguous: _Timestamp | None = None

    def read(self, chunk: "Series[Any]", place: Place) -> "dict[int, Series[Any]]":
        """Returns the chunk's instants by each reading that still fits, and raises if none does."""
        import pandas as pd

        if chunk.empty or pd.api.types.is_numeric_dtype(chunk) or pd.api.types.is_datetime64_any_dtype(chunk):
            return {_ISO: chunk}
        written = chunk.astype(str).str.strip()

        def first(rows: "Series[bool]") -> _Timestamp:
            row = int(rows.to_numpy().argmax())
            return _Timestamp(written.iloc[row], place(row))

        if self._patterns is None:
            # With no pattern, pandas would guess the order anew for each row.
            self._patterns = dict(enumerate(["ISO8601", *_date_patterns(written.iloc[0], self._order)]))
        parsed = {}
        for reading, pattern in list(self._patterns.items()):
            instants = pd.to_datetime(written, errors="coerce", utc=True, format=pattern)
            self._rows_parsed[reading] += instants.count()
            if instants.hasnans:
                self._first_failure[reading] = first(instants.isna())
                del self._patterns[reading]
            else:
                parsed[reading] = instants
        if not parsed:
            raise self._unreadable()
        if self._first_ambiguous is None and {1, 2} <= parsed.keys() and not parsed[1].equals(parsed[2]):
            self._first_ambiguous = first(parsed[1] != parsed[2])
        return parsed

    def settle(self) -> int:
        """Returns the reading that holds for the whole column, and raises if two that disagree both do."""
        if self._patterns is None or _ISO in self._patterns:
            return _ISO
        if self._first_ambiguous is not None and len(self._patterns) > 1:
            raise self._error(
                self._first_ambiguous,
                "reads both day first and month first. "
                "Add --date-order day-first or --date-order month-first.",
            )
        return min(self._patterns)

    def _unreadable(self) -> InputError:
        """Blames the first row that the best reading cannot parse."""
        best = max(self._first_failure, key=lambda each: (self._rows_parsed[each], each != _ISO, -each))
        if self._order is None:
            problem = "is not a time in the format of the other rows. Write times as 2026-03-01 14:30:00."
        else:
            problem = f"is not a {self._order} time. Check --date-order."
        return self._error(self._first_failure[best], problem)

    def _error(self, timestamp: _Timestamp, problem: str) -> InputError:
        cell = private(f"{timestamp.written[:60]!r} in {self._column_name!r}", "the timestamp")
        return InputError(f"{timestamp.place}: {cell} {problem}")


def parse_instants(column: "Series[Any]", order: DateOrder | None, place: Place) -> "Series[Any]":
    """Returns the instants of a whole time column."""
    reader = TimeReader(column.name, order)
    readings = reader.read(column, place)
    return readings[reader.settle()]


def as_numbers(instants: "Series[Any]") -> list[Any]:
    """Returns instants as plain numbers. Dates and times are counted in the column's own unit."""
    return (instants.astype("int64") if instants.dtype.kind in "mM" else instants).tolist()


def _date_patterns(first: str, order: DateOrder | None) -> list[str]:
    """Returns the `strptime` patterns that a time column may have, to judge by its first value."""
    from pandas.tseries.api import guess_datetime_format

    if clock := re.fullmatch(
        r"(?:\d\d?([-/.])\d\d?\1(\d\d(?:\d\d)?)(,? +|$))?(\d\d?:[\d:]+)?( ?[AP]M)?", first, re.I
    ):
        # pandas guesses no pattern for a year of two digits or a time of day, and few for AM and PM.
        mark, year, gap, time, half = clock.groups("")
        date = f"%m{mark}%d{mark}{'%y' if len(year) == 2 else '%Y'}{gap}" if year else ""
        fields = ("%I" if half else "%H", "%M", "%S")[: time.count(":") + 1] if time else ()
        pattern: str | None = date + ":".join(fields) + (half[:-2] + "%p" if half else "")
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            pattern = guess_datetime_format(first)
    if not pattern:
        return []
    if not (numeric := re.match(r"(?:%m(\W+)%d|%d(\W+)%m)", pattern)):
        # "May" is both the short name and the full one.
        return list(dict.fromkeys((pattern, pattern.replace("%B", "%b"))))
    mark, rest = numeric[1] or numeric[2], pattern[numeric.end() :]
    patterns = {"month-first": f"%m{mark}%d{rest}", "day-first": f"%d{mark}%m{rest}"}
    return list(patterns.values()) if order is None else [patterns[order]]
