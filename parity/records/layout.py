"""Puts a table's columns and rows in the order that each mode trains on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from parity.errors import InputError
from parity.names import match_name
from parity.records.instants import Place, parse_instants
from parity.records.jsonl import record_lines
from parity.records.options import TableOptions

if TYPE_CHECKING:
    from pandas import DataFrame, Series

STEP, LAST_ROW = "_time_idx", "_is_last_row"


@dataclass(frozen=True)
class Group:
    key: str | None
    records: list[int]
    """Positions in `Layout.records`, in training order."""
    opening: str | None = None
    """In a time series, the start of the first record, which generation is given."""


@dataclass(frozen=True)
class Layout:
    """Everything about a table's frames that does not depend on a tokenizer."""

    name: str
    options: TableOptions
    columns: list[str]
    records: list[str]
    rows: list[int]
    """For each record, its row in the table as given, from 0."""
    groups: list[Group]
    row_place: Place = field(compare=False, repr=False)

    @property
    def schema(self) -> str:
        return ",".join(f'"{column}":<unk>' for column in self.columns)

    def place(self, record: int) -> str:
        return self.row_place(self.rows[record])


def arrange(table: "DataFrame", options: TableOptions, name: str, place: Place | None = None) -> Layout:
    options.validate()
    place = place or partial(_numbered_row, name)
    table = table.reset_index(drop=True)
    group_by, order_by, timestamp = key_columns(list(map(str, table.columns)), options, name)
    refuse_empty_keys(table, (group_by, timestamp), place)
    if timestamp is not None:
        return _arrange_series(table, options, name, place, group_by, timestamp)
    rows = list(range(len(table)))
    if group_by is None:
        groups = [Group(None, rows)]
    else:
        ordered = _sorted(table, [group_by] if order_by in (None, group_by) else [group_by, order_by], name)
        groups = [Group(str(key), list(part.index)) for key, part in _groups(ordered, group_by, name)]
    return Layout(name, options, list(map(str, table.columns)), record_lines(table), rows, groups, place)


def _numbered_row(name: str, row: int) -> str:
    return f"{name}, row {row + 1}"


def key_columns(columns: list[str], options: TableOptions, name: str) -> list[str | None]:
    """The columns to group by, to order by and of the time, as the table spells them."""
    wanted = (options.group_by, options.order_by, options.timestamp)
    found = [None if each is None else _find_column(columns, each, name) for each in wanted]
    replace(options, group_by=found[0], timestamp=found[2]).validate()
    return found


def refuse_empty_keys(table: "DataFrame", columns: Iterable[str | None], place: Place) -> None:
    for column in columns:
        if column is not None and (nulls := table[column].isna()).any():
            row = int(nulls.to_numpy().argmax())
            raise InputError(f"{place(row)}: {column!r} is empty. Fill it in, or drop the row.")


def _find_column(columns: list[str], wanted: str, name: str) -> str:
    found, close = match_name(wanted, columns)
    if found is not None:
        return found
    hint = "" if close is None else f" Did you mean {close!r}?"
    shown = ", ".join(map(repr, columns[:30])) + (", ..." if len(columns) > 30 else "")
    raise InputError(f"{name} has no column {wanted!r}.{hint} Its columns are {shown}.")


def _sorted(table: "DataFrame", columns: list[Any], name: str) -> "DataFrame":
    try:
        return table.sort_values(columns, kind="stable")
    except (TypeError, ValueError):
        raise InputError(
            f"{name}: the values of {columns} have no order. Use only text, or numbers."
        ) from None


def _groups(table: "DataFrame", column: str, name: str) -> "list[tuple[object, DataFrame]]":
    try:
        return [*table.groupby(column, sort=False, observed=True)]
    except TypeError:
        raise InputError(f"{name}: {column!r} holds lists or objects. Group by text or numbers.") from None


def _arrange_series(
    table: "DataFrame", options: TableOptions, name: str, place: Place, group_by: str | None, timestamp: str
) -> Layout:
    leading = [] if group_by is None else [group_by]
    # The instants decide the order; the records keep the timestamps as they were written.
    keys = table[leading].assign(**{timestamp: parse_instants(table[timestamp], options.date_order, place)})
    keys = _sorted(keys, [*leading, timestamp], name)
    rows = list(keys.index)
    table, keys = table.loc[rows].reset_index(drop=True), keys.reset_index(drop=True)
    parts: list[tuple[object, DataFrame]]
    parts = [(None, keys)] if group_by is None else _groups(keys, group_by, name)
    parts = [(key, part) for key, part in parts if len(part)]

    if _is_regular([part[timestamp] for _, part in parts]):
        leading, trailing = [*leading, timestamp], []
    else:
        if taken := {STEP, LAST_ROW} & set(table.columns):
            raise InputError(f"{name}: an uneven time series needs the name {taken.pop()!r}. Rename it.")
        table[STEP] = [step for _, part in parts for step in range(len(part))]
        table[LAST_ROW] = [step == len(part) - 1 for _, part in parts for step in range(len(part))]
        leading, trailing = [*leading, STEP], [LAST_ROW]
    columns = [*leading, *(column for column in table.columns if column not in leading + trailing), *trailing]

    openings = record_lines(table.loc[[part.index[0] for _, part in parts], leading])
    groups = [
        Group(None if key is None else str(key), list(part.index), opening.removesuffix("}\n") + ',"')
        for (key, part), opening in zip(parts, openings, strict=True)
    ]
    return Layout(name, options, list(map(str, columns)), record_lines(table[columns]), rows, groups, place)


def _is_regular(series: "list[Series[Any]]") -> bool:
    """Whether all groups have the same instants, evenly spaced."""
    if not series:
        return True
    first = series[0].tolist()
    if any(other.tolist() != first for other in series[1:]):
        return False
    steps = series[0].diff().dropna()
    # Steps such as 0.1 differ in their last bits.
    return bool((steps.round(9) if steps.dtype.kind == "f" else steps).nunique() <= 1)
