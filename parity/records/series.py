"""Lays out the records of a time series, for a table in memory and for one that a scan sorts on disk."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from parity.errors import InputError
from parity.records.jsonl import record_lines

if TYPE_CHECKING:
    from pandas import DataFrame

STEP_COLUMN, LAST_ROW_COLUMN = "_time_idx", "_is_last_row"

# A record is made of these parts. The first four hold the table's own columns.
_GROUP, _BEFORE_TIME, _TIME, _AFTER_TIME, _STEP, _LAST_ROW = range(6)
_REGULAR_ORDER = (_GROUP, _TIME, _BEFORE_TIME, _AFTER_TIME)
_UNEVEN_ORDER = (_GROUP, _STEP, _BEFORE_TIME, _TIME, _AFTER_TIME, _LAST_ROW)
_PARTS_IN_OPENING = 2
_LAST_ROW_JSON = {False: f'"{LAST_ROW_COLUMN}":false', True: f'"{LAST_ROW_COLUMN}":true'}

RowParts = Sequence[str]
"""The JSON of one row's parts, without braces. A part that has no columns is empty."""


def is_regular(groups: Iterable[Iterable[float]]) -> bool:
    """Returns whether all groups have the same instants, evenly spaced.

    Each group gives its instants as numbers, in ascending order. None of them is kept in memory.
    """
    digests: set[bytes] = set()
    steps: set[float] = set()
    for instants in groups:
        hashed, earlier = hashlib.sha256(), None
        for instant in instants:
            hashed.update(b"%r," % (instant + 0))  # Adding 0 turns -0.0 into 0.0.
            if earlier is not None and not digests:
                steps.add(round(instant - earlier, 9))  # Steps such as 0.1 differ in their last bits.
                if len(steps) > 1:
                    return False
            earlier = instant
        digests.add(hashed.digest())
        if len(digests) > 1:
            return False
    return True


class SeriesColumns:
    """Divides a table's columns into the parts that move as one when a record is laid out.

    Their order is known only once every row has been seen, so a row is first written as separate parts.
    """

    PARTS = 4

    def __init__(self, columns: Iterable[Any], group_by: str | None, timestamp: str) -> None:
        others = [column for column in columns if column != group_by]
        at = others.index(timestamp)
        self.parts = ([] if group_by is None else [group_by], others[:at], [timestamp], others[at + 1 :])

    def serialize(self, table: "DataFrame") -> list[list[str]]:
        """Returns, for each part, its JSON in every row, without the braces and the line end."""
        return [
            [line[1:-2] for line in record_lines(table[part])] if part else [""] * len(table)
            for part in self.parts
        ]


class SeriesFormat:
    """Joins a row's parts into a record.

    A regular series leads with its time. An uneven one leads with a step number, and marks its last row.
    """

    def __init__(self, columns: SeriesColumns, table_name: str, *, regular: bool) -> None:
        taken = [name for name in chain(*columns.parts) if name in (STEP_COLUMN, LAST_ROW_COLUMN)]
        if taken and not regular:
            raise InputError(
                f"{table_name}: an uneven time series needs the name {taken[0]!r} for a column that is "
                "added to it. Rename the table's own column."
            )
        self._regular = regular
        self._in_order = itemgetter(*(_REGULAR_ORDER if regular else _UNEVEN_ORDER))
        parts = self._in_order((*columns.parts, [STEP_COLUMN], [LAST_ROW_COLUMN]))
        self.columns = [str(column) for part in parts for column in part]
        """The names of a record's columns, in training order."""

    def record(self, parts: RowParts, step: int, is_last: bool) -> str:
        """Returns the record of a row. `step` counts the rows of its group from 0."""
        if not self._regular:
            parts = (*parts, f'"{STEP_COLUMN}":{step}', _LAST_ROW_JSON[is_last])
        return f"{{{','.join(filter(None, self._in_order(parts)))}}}\n"

    def opening(self, parts: RowParts) -> str:
        """Returns the start of a group's first record, which generation is given to continue."""
        leading = self._in_order((*parts, f'"{STEP_COLUMN}":0', ""))[:_PARTS_IN_OPENING]
        return "{" + ",".join(filter(None, leading)) + ',"'
