"""Reads files as one table, in chunks that are typed as pandas types the whole of it.

One cell can change the type of its column in every row: a late null turns integers into floats. Only
pandas knows its rules, so a first pass asks it which rows change any type. These deciding rows are then
read above each chunk, and cut off again.
"""

import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.io.json import ujson_loads  # type: ignore[attr-defined]

from parity.data.arrow_files import arrow_chunks, arrow_schema, valid_rows
from parity.data.chunks import MAX_COLUMNS, BadRecordError, Chunk
from parity.data.json_records import TOO_DEEP, json_texts, parse_value
from parity.data.options import ReadOptions
from parity.data.sources import Source, quoted
from parity.errors import InputError
from parity.storage import MAX_NESTING, nested_too_deep

Rows = Any
"""Rows that pandas has not typed yet, as a list of their texts or an Arrow table."""


class Table(ABC):
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        self._files, self._options, self._size, self._first = files, options, size, files[0][0]
        self._deciding: list[Rows] = []
        self.columns: list[str] = []

    @abstractmethod
    def _chunks(self) -> Iterator[Chunk[Rows]]: ...

    @abstractmethod
    def _parse(self, parts: list[Rows]) -> pd.DataFrame: ...

    def __iter__(self) -> Iterator[Chunk[pd.DataFrame]]:
        for chunk in self._chunks():
            yield chunk.with_items(self._frame(chunk.items).iloc[self._height :][self.columns])

    @property
    def _height(self) -> int:
        return sum(map(len, self._deciding))

    def _frame(self, *below: Rows) -> pd.DataFrame:
        """Has pandas read the deciding rows, and these rows below them."""
        try:
            with warnings.catch_warnings(action="ignore"):  # pandas comments on each of its guesses.
                frame = self._parse([*self._deciding, *below])
        except (ValueError, OverflowError, TypeError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"pandas cannot read {self._first.name} as a table ({quoted(error, 200)}). "
                "Give each column one plain type of value."
            ) from None
        if len(frame) != self._height + sum(map(len, below)):
            raise InputError(
                f"pandas miscounts the rows of {self._first.name}. Save it with one kind of line end."
            )
        if len(frame.columns) > MAX_COLUMNS:
            raise InputError(
                f"{self._first.name} has over {MAX_COLUMNS} columns, which is the limit. Drop some."
            )
        return frame

    def _types(self, *below: Rows) -> object:
        """Describes how the deciding rows come out when these rows stand below them."""
        frame = self._frame(*below)
        return list(frame.dtypes.items()), frame.iloc[: self._height].to_json(
            orient="values", date_format="iso"
        )

    def _find_deciding_rows(self) -> None:
        types = self._types()

        def keep_deciding(rows: Rows, few: int) -> bool:
            nonlocal types
            if self._types(rows) == types:
                return False
            if len(rows) > few:
                keep_deciding(rows[: len(rows) // 2], few)
                keep_deciding(rows[len(rows) // 2 :], few)
            if len(rows) <= few or self._types(rows) != types:
                self._deciding.append(rows)
                types = self._types()
            return True

        def last_change(count: int | None) -> int | None:
            chunks = enumerate(islice(self._chunks(), count))
            return max(
                (at for at, chunk in chunks if keep_deciding(chunk.items, 1 + len(chunk) // 64)), default=None
            )

        # Below a row that was kept late, an earlier chunk may decide something too.
        while (last := last_change(None)) and last_change(last) is not None:
            pass


class JsonTable(Table):
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        super().__init__(files, options, size)
        self._valid_chunks: set[int] = set()
        self._find_deciding_rows()
        for name, dtype in self._frame().dtypes.items():
            self.columns.append(str(name))
            if dtype.kind == "M":
                self._first.note(f"pandas reads {quoted(name)} as dates, which records hold as numbers.")

    def _chunks(self) -> Iterator[Chunk[list[str]]]:
        files = (json_texts(*file, self._options.encoding, self._size) for file in self._files)
        for number, texts in enumerate(chain.from_iterable(files)):
            chunk = texts if number in self._valid_chunks else texts.convert(_json_row)
            if len(chunk) == len(texts):
                self._valid_chunks.add(number)
            yield chunk

    def _parse(self, parts: list[list[str]]) -> pd.DataFrame:
        array = io.StringIO(f"[{','.join(chain.from_iterable(parts))}]")
        return pd.read_json(array, orient="records", convert_axes=False)


def _json_row(text: str) -> str:
    record = parse_value(text)
    if not isinstance(record, dict):
        raise BadRecordError("not a JSON object, as a row of a table must be")
    if text.count("[") + text.count("{") > MAX_NESTING and nested_too_deep(record):
        raise BadRecordError(TOO_DEEP)
    try:
        ujson_loads(text)
    except ValueError:
        raise BadRecordError("a value that pandas cannot read, such as an integer beyond 64 bits") from None
    return text


class ArrowTable(Table):
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        super().__init__(files, options, size)
        self._schema = arrow_schema(*files[0])
        for source, file_format in files[1:]:
            schema = arrow_schema(source, file_format)
            require_same_columns(self._first, self._schema.names, source, schema.names)
            try:
                self._schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
            except pa.ArrowException as error:
                raise _not_one_table(source, self._first, quoted(error, 200)) from None
        if any("=" in source.path.parent.name for source, _ in files):
            self._first.note("partition keys in the names of folders are not read as columns.")
        self._find_deciding_rows()
        self.columns = list(self._frame().columns)

    def _chunks(self) -> Iterator[Chunk[pa.Table]]:
        for source, file_format in self._files:
            for chunk in map(valid_rows, arrow_chunks(source, file_format, self._size)):
                try:
                    table = chunk.items.select(self._schema.names).cast(self._schema)
                except pa.ArrowException:
                    raise _not_one_table(source, self._first, "their values fit no common type") from None
                yield chunk.with_items(table)

    def _parse(self, parts: list[pa.Table]) -> pd.DataFrame:
        frame: pd.DataFrame = (
            pa.concat_tables([self._schema.empty_table(), *parts]).combine_chunks().to_pandas()
        )
        return frame

    def _types(self, *below: pa.Table) -> object:
        """Lists where nulls occur, at any depth. The schema fixes everything else about the types."""
        return {
            path
            for table in (*self._deciding, *below)
            for at, column in enumerate(table.columns)
            for array in column.chunks
            for path in _null_paths(array, (at,))
        }


def _null_paths(array: pa.Array, path: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if array.null_count:
        yield path
    if pa.types.is_struct(array.type):
        for position in range(array.type.num_fields):
            yield from _null_paths(array.field(position), (*path, position))
    elif pa.types.is_map(array.type):
        yield from _null_paths(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()], (*path, 0))
    elif hasattr(array.type, "value_field"):
        yield from _null_paths(array.flatten(), (*path, 0))


def _not_one_table(source: Source, other: Source, reason: str) -> InputError:
    return InputError(
        f"{source.name} and {other.name} are not one table: {reason}. Check them one at a time."
    )


def require_same_columns(first: Source, first_names: list[str], source: Source, names: list[str]) -> None:
    if odd := sorted(set(first_names) ^ set(names)):
        name = (source if odd[0] in names else first).cite(odd[0])
        raise _not_one_table(source, first, f"only one of them has the column {name}")
