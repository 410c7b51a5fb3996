"""Reads a time series' timestamps, and refuses those that read two ways."""

import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from parity.errors import InputError
from parity.records.options import DateOrder

if TYPE_CHECKING:
    from pandas import Series

Place = Callable[[int], str]
"""Where a row of the table, from 0, stands in the user's files."""


def parse_instants(column: "Series[Any]", order: DateOrder | None, place: Place) -> "Series[Any]":
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return column

    written = column.astype(str).str.strip()

    def parse(pattern: str | None) -> "Series[Any]":
        # With no pattern, pandas would guess the order anew for each row.
        return pd.to_datetime(written, errors="coerce", utc=True, format=pattern or "ISO8601")

    if (iso := parse(None)).notna().all():
        return iso
    readings = [parse(pattern) for pattern in date_patterns(written.iloc[0], order)]
    complete = [instants for instants in readings if instants.notna().all()]
    if not complete:
        best = max((*readings, iso), key=lambda instants: instants.notna().sum())
        row = int(best.isna().to_numpy().argmax())
        problem = (
            "is not a time in the format of the other rows" if order is None else f"is not a {order} time"
        )
        fix = "Write times as 2026-03-01 14:30:00." if order is None else "Check --date-order."
    elif rivals := [instants for instants in complete if not instants.equals(complete[0])]:
        row = int((complete[0] != rivals[0]).to_numpy().argmax())
        problem = "reads both day first and month first"
        fix = "Add --date-order day-first or --date-order month-first."
    else:
        return complete[0]
    raise InputError(f"{place(row)}: {written.iloc[row][:60]!r} in {column.name!r} {problem}. {fix}")


def date_patterns(first: str, order: DateOrder | None) -> list[str]:
    """The `strptime` patterns that the column may have, to judge by its first value."""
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
