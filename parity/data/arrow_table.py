"""Parquet and Arrow files as one table, typed as `pandas.read_parquet` types the whole of it.

The schema fixes the types, but one null turns integers into floats, at any depth. So the first pass
keeps a row for each place where a null occurs, and the second puts those rows above each chunk.
"""

from bisect import bisect_left
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from parity.data.arrow_files import arrow_chunks, arrow_schema, single_rows
from parity.data.chunks import Chunk, Unusable, convert_each, with_items
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_Path = tuple[int, ...]


class ArrowTable:
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        self._files, self._size = files, size
        self._schema = _common_schema(files)
        self._witnesses = [self._schema.empty_table()]
        seen: set[_Path] = set()
        for chunk in self._chunks():
            for path in sorted(_null_paths(chunk.items) - seen):
                self._witnesses.append(_first_with_null(chunk.items, path))
                seen.add(path)
        self.columns = list(self._typed(self._witnesses[0]).columns)
        for source, _ in files:
            if "=" in source.path.parent.name:
                files[0][0].note("partition keys in the names of folders are not read as columns.")

    def __iter__(self) -> Iterator[Chunk[pd.DataFrame]]:
        return (with_items(chunk, self._typed(chunk.items)) for chunk in self._chunks())

    def _typed(self, table: pa.Table) -> pd.DataFrame:
        try:
            frame: pd.DataFrame = pa.concat_tables([*self._witnesses, table]).combine_chunks().to_pandas()
        except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"pandas cannot hold the columns of {self._files[0][0].name} ({type(error).__name__}). "
                "Save it with plain column types."
            ) from None
        return frame.iloc[len(frame) - len(table) :]

    def _chunks(self) -> Iterator[Chunk[pa.Table]]:
        for source, named in self._files:
            for chunk in arrow_chunks(source, named, self._size):
                try:
                    _valid(chunk.items)
                except Unusable:
                    rows = convert_each(with_items(chunk, single_rows(chunk.items)), _valid)
                    chunk = with_items(rows, pa.concat_tables([chunk.items.slice(0, 0), *rows.items]))
                yield with_items(chunk, self._conformed(chunk.items, source))

    def _conformed(self, table: pa.Table, source: Source) -> pa.Table:
        table = table.select(self._schema.names)
        try:
            if not table.schema.equals(self._schema):
                table = table.cast(self._schema)
        except pa.ArrowException:
            raise InputError(
                f"{source.name} has values that do not fit the other files' types. Check them one at a time."
            ) from None
        return table.replace_schema_metadata(self._schema.metadata)


def _common_schema(files: list[tuple[Source, str]]) -> pa.Schema:
    schema = arrow_schema(*files[0])
    for source, named in files[1:]:
        other = arrow_schema(source, named)
        problem = f"{source.name} and {files[0][0].name} are not one table"
        if odd := sorted(set(schema.names) ^ set(other.names)):
            raise InputError(
                f"{problem}: only one of them has the column {odd[0][:60]!r}. Check them one at a time."
            )
        try:
            schema = pa.unify_schemas([schema, other], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{problem} ({str(error)[:200]!r}). Check them one at a time.") from None
    return schema


def _valid(table: pa.Table) -> pa.Table:
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:
        raise Unusable("a string that is not valid UTF-8, or a value out of range") from None
    return table


def _null_paths(table: pa.Table) -> set[_Path]:
    def visit(array: pa.Array, path: _Path) -> Iterator[_Path]:
        if array.null_count:
            yield path
        if pa.types.is_struct(array.type):
            for position in range(array.type.num_fields):
                yield from visit(array.field(position), (*path, position))
        elif pa.types.is_map(array.type):
            start, end = array.offsets[0].as_py(), array.offsets[-1].as_py()
            yield from visit(array.values[start:end], (*path, 0))
        elif hasattr(array.type, "value_field"):
            yield from visit(array.flatten(), (*path, 0))

    return {
        path
        for at, column in enumerate(table.columns)
        for part in column.chunks
        for path in visit(part, (at,))
    }


def _first_with_null(table: pa.Table, path: _Path) -> pa.Table:
    row = bisect_left(range(len(table)), True, key=lambda last: path in _null_paths(table.slice(0, last + 1)))
    # Joined to make a copy: a slice would keep the whole chunk in memory.
    return pa.concat_tables([table.slice(row, 1)] * 2).combine_chunks().slice(0, 1)
