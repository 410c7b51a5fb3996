"""Puts a table's columns and rows in the order that each mode trains on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from parity.errors import InputError
from parity.names import match_name
from parity.records.instants import Place, as_numbers, parse_instants
from parity.records.jsonl import record_lines
from parity.records.options import TableOptions
from parity.records.series import SeriesColumns, SeriesFormat, is_regular
from parity.redaction import private

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Group:
    """The rows of a table that share a value of `--group-by`, or all its rows if it is not grouped."""

    key: str | None
    records: list[int]
    """The positions of the group's records in `Layout.records`, in training order."""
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
    """For each record, the number of its row in the table as given, from 0."""
    groups: list[Group]
    row_place: Place = field(compare=False, repr=False)

    @property
    def schema(self) -> str:
        return schema_of(self.columns)

    def place(self, record: int) -> str:
        return self.row_place(self.rows[record])


def schema_of(columns: list[str]) -> str:
    return ",".join(f'"{column}":<unk>' for column in columns)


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
    """Returns the columns that `--group-by`, `--order-by` and `--timestamp` name, in the table's spelling."""
    wanted = (options.group_by, options.order_by, options.timestamp)
    found = [None if each is None else _find_column(columns, each, name) for each in wanted]
    replace(options, group_by=found[0], timestamp=found[2]).validate()
    return found


def refuse_empty_keys(table: "DataFrame", columns: Iterable[str | None], place: Place) -> None:
    for column in columns:
        if column is not None and (nulls := table[column].isna()).any():
            row = int(nulls.to_numpy().argmax())
            raise InputError(f"{place(row)}: {private(repr(column))} is empty. Fill it in, or drop the row.")


def unsortable(table_name: str, columns: Iterable[object]) -> InputError:
    """Returns the error for key columns whose values cannot be compared with each other."""
    names = private(" and ".join(map(repr, columns)), "the key columns")
    return InputError(
        f"{table_name}: the values of {names} cannot be sorted. Use only text, or only numbers."
    )


def _find_column(columns: list[str], wanted: str, name: str) -> str:
    found, close = match_name(wanted, columns)
    if found is not None:
        return found
    hint = "" if close is None else private(f" Did you mean {close!r}?", "")
    shown = ", ".join(map(repr, columns[:30])) + (", ..." if len(columns) > 30 else "")
    raise InputError(f"{name} has no column {wanted!r}.{hint} Its columns are {private(shown)}.")


def _sorted(table: "DataFrame", columns: list[Any], name: str) -> "DataFrame":
    try:
        return table.sort_values(columns, kind="stable")
    except (TypeError, ValueError):
        raise unsortable(name, columns) from None


def _groups(table: "DataFrame", column: str, name: str) -> "list[tuple[object, DataFrame]]":
    try:
        return [*table.groupby(column, sort=False, observed=True)]
    except TypeError:
        raise InputError(
            f"{name}: {private(repr(column))} holds lists or objects. Group by text or numbers."
        ) from None


def _arrange_series(
    table: "DataFrame", options: TableOptions, name: str, place: Place, group_by: str | None, timestamp: str
) -> Layout:
    leading = [] if group_by is None else [group_by]
    # The instants decide the order; the records keep the timestamps as they were written.
    keys = table[leading].assign(**{timestamp: parse_instants(table[timestamp], options.date_order, place)})
    keys = _sorted(keys, [*leading, timestamp], name)
    rows = list(keys.index)
    table, keys = table.loc[rows].reset_index(drop=True), keys.reset_index(drop=True)
    grouped: list[tuple[object, DataFrame]]
    grouped = [(None, keys)] if group_by is None else _groups(keys, group_by, name)
    grouped = [(key, part) for key, part in grouped if len(part)]

    columns = SeriesColumns(table.columns, group_by, timestamp)
    regular = is_regular(as_numbers(part[timestamp]) for _, part in grouped)
    series = SeriesFormat(columns, name, regular=regular)
    row_parts = list(zip(*columns.serialize(table), strict=True))
    groups = [
        Group(None if key is None else str(key), list(part.index), series.opening(row_parts[part.index[0]]))
        for key, part in grouped
    ]
    records = [
        series.record(row_parts[record], step, record == group.records[-1])
        for group in groups
        for step, record in enumerate(group.records)
    ]
    return Layout(name, options, series.columns, records, rows, groups, place)
