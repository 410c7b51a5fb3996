"""Sorts a table of any size on disk, with SQLite, and cuts it into batches.

`parity.records` decides what the records look like.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

import msgspec
import pandas as pd

from parity.data import Chunk
from parity.engine.batch import RowBatch
from parity.engine.sort_keys import SortKeys, instant_of, time_keys
from parity.errors import InputError
from parity.records import TableOptions
from parity.records.instants import TimeReader
from parity.records.jsonl import record_lines
from parity.records.layout import key_columns, refuse_empty_keys
from parity.records.series import SeriesColumns, SeriesFormat, is_regular

_MEMORY_KIB = 32 << 10
_SORTING_THREADS = 2
_ORDERS = [f"order_{at}" for at in range(TimeReader.READINGS)]
_CELLS = [f"cells_{at}" for at in range(SeriesColumns.PARTS)]
_FIELDS = ["grouping", "label", "file", "number", *_ORDERS, *_CELLS]
_CELLS_AT = 4
"""Where the cells start in a row that was read back from the database."""

Row = tuple[Any, ...]


@contextmanager
def sorted_table(columns: list[str], options: TableOptions, name: str) -> Iterator["_SortedTable"]:
    try:
        # A database with no name lies in TMPDIR, and is gone even if this process is killed.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{_MEMORY_KIB};"
                f"PRAGMA threads = {_SORTING_THREADS}; CREATE TABLE records ({', '.join(_FIELDS)})"
            )
            yield (_SortedTable if options.timestamp is None else _SortedSeries)(
                database, columns, options, name
            )
    except sqlite3.OperationalError as error:
        raise InputError(
            f"{name} cannot be sorted on disk ({error}). Set TMPDIR to a folder with more room."
        ) from None


class _SortedTable:
    def __init__(
        self, database: sqlite3.Connection, columns: list[str], options: TableOptions, name: str
    ) -> None:
        self._database, self._columns, self._name = database, list(map(str, columns)), name
        self._group_by, self._order_by, self._timestamp = key_columns(self._columns, options, name)
        self._group_keys, self._order_keys = SortKeys(name), SortKeys(name)
        self._files: dict[str, int] = {}
        self._order, self._count = _ORDERS[0], 0

    def add(self, chunk: Chunk[pd.DataFrame]) -> None:
        table = chunk.items
        refuse_empty_keys(table, (self._group_by, self._timestamp), chunk.place)
        file = self._files.setdefault(f"{chunk.file}, {chunk.unit}", len(self._files))
        fields: dict[str, Any] = {"file": repeat(file), "number": chunk.numbers}
        if self._group_by is not None:
            column_values = table[self._group_by]
            fields["grouping"] = self._group_keys.of(column_values)
            fields["label"] = map(str, column_values.tolist())
        fields |= zip(_ORDERS, self._orders(chunk), strict=False)
        fields |= zip(_CELLS, self._cells(table), strict=False)
        given = {name: values for name, values in fields.items() if values is not None}
        self._database.executemany(
            f"INSERT INTO records ({', '.join(given)}) VALUES ({', '.join('?' * len(given))})",
            zip(*given.values(), strict=False),
        )
        self._count += len(chunk)

    def _orders(self, chunk: Chunk[pd.DataFrame]) -> Sequence[object]:
        return [] if self._order_by is None else [self._order_keys.of(chunk.items[self._order_by])]

    def _cells(self, table: pd.DataFrame) -> Sequence[object]:
        return [record_lines(table)]

    def settle(self) -> list[str]:
        """Returns the columns in training order. Call it after the last chunk, and before `batches`."""
        return self._columns

    def _sorted(self, *fields: str) -> Iterator[tuple[object, Iterator[Row]]]:
        query = f"SELECT grouping, {', '.join(fields)} FROM records ORDER BY grouping, {self._order}, rowid"
        return groupby(self._database.execute(query), itemgetter(0))

    def _record(self, row: Row, step: int, is_last: bool) -> str:
        return str(row[_CELLS_AT])

    def _opening(self, row: Row) -> str | None:
        return None

    def batches(self, size: int) -> Iterator[RowBatch]:
        pending = _OpenBatch(list(self._files), self._count)
        for _, rows in self._sorted("label", "file", "number", *_CELLS):
            row, step, is_cut = next(rows), 0, False
            pending.open_group(row[1], self._opening(row))
            while True:
                following = next(rows, None)
                pending.add(self._record(row, step, following is None), row[2], row[3])
                if following is None:
                    break
                if pending.length - pending.length_before_group >= size:
                    yield from pending.cut_group()
                    is_cut = True
                row, step = following, step + 1
            if is_cut or pending.length >= size:
                yield pending.take()
        if pending.rows:
            yield pending.take()


class _SortedSeries(_SortedTable):
    """A time series. Its records depend on all the groups, so each row waits on disk in parts."""

    _format: SeriesFormat

    def __init__(
        self, database: sqlite3.Connection, columns: list[str], options: TableOptions, name: str
    ) -> None:
        super().__init__(database, columns, options, name)
        assert self._timestamp is not None
        self._times = TimeReader(self._timestamp, options.date_order)
        self._parts = SeriesColumns(self._columns, self._group_by, self._timestamp)

    def _orders(self, chunk: Chunk[pd.DataFrame]) -> Sequence[object]:
        readings = self._times.read(chunk.items[self._timestamp], chunk.place)
        return [time_keys(readings[at]) if at in readings else None for at in range(len(_ORDERS))]

    def _cells(self, table: pd.DataFrame) -> Sequence[object]:
        return self._parts.serialize(table)

    def settle(self) -> list[str]:
        self._order = _ORDERS[self._times.settle()]
        regular = is_regular((instant_of(key) for _, key in rows) for _, rows in self._sorted(self._order))
        self._format = SeriesFormat(self._parts, self._name, regular=regular)
        return self._format.columns

    def _record(self, row: Row, step: int, is_last: bool) -> str:
        return self._format.record(row[_CELLS_AT:], step, is_last)

    def _opening(self, row: Row) -> str:
        return self._format.opening(row[_CELLS_AT:])


class _OpenBatch:
    """The batch that is being filled."""

    def __init__(self, files: list[str], total: int) -> None:
        self._files, self._total, self._done = files, total, 0
        self.rows: list[tuple[str, int, int]] = []
        self._groups: list[tuple[int, str | None, str | None]] = []
        self.length = self.length_before_group = 0
        self._continues = False

    def open_group(self, key: str | None, opening: str | None) -> None:
        self._groups.append((len(self.rows), key, opening))
        self.length_before_group = self.length

    def add(self, record: str, file: int, number: int) -> None:
        self.rows.append((record, file, number))
        self.length += len(record)

    def cut_group(self) -> Iterator[RowBatch]:
        """Yields the finished groups as one batch, and the rows of the open group so far as another."""
        start, key, opening = self._groups.pop()
        self.rows, of_group = self.rows[:start], self.rows[start:]
        if self.rows:
            yield self.take()
        self.rows, self._groups = of_group, [(0, key, opening)]
        yield self.take(unfinished=True)
        self.open_group(key, None)

    def take(self, unfinished: bool = False) -> RowBatch:
        records, files, numbers = zip(*self.rows, strict=True)
        used = {file: at for at, file in enumerate(dict.fromkeys(files))}
        openings = {start: opening for start, _, opening in self._groups if opening is not None}
        self._done += len(records)
        batch = RowBatch(
            kind="table",
            content=msgspec.json.encode([*records, *openings.values()]),
            files=[self._files[file] for file in used],
            file_of=[used[file] for file in files] if len(used) > 1 else [],
            numbers=list(numbers),
            starts=[start for start, _, _ in self._groups],
            keys=[key for _, key, _ in self._groups],
            openings=list(openings),
            continues=self._continues,
            unfinished=unfinished,
            progress=self._done / self._total,
        )
        self.rows, self._groups, self._continues = [], [], unfinished
        self.length = self.length_before_group = 0
        return batch
