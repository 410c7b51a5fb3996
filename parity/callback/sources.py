"""Finds the messages or the text that each sampled row was made of, without drawing on the data set."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from parity.callback.batches import Row, rows_of, spellings
from parity.callback.images import without_pixels
from parity.data.images import COLUMNS
from parity.data.padding import without_padding

Sources = dict[tuple[int, ...], Row]
"""Maps a row's IDs to the columns that it was made of."""
MOST_SEARCHED_TOKENS = 500_000_000
_COLUMNS: tuple[str, ...] = (
    "messages",
    "conversations",
    "prompt",
    "completion",
    "tools",
    "system",
    "chat_template_kwargs",
)
_COLUMNS += COLUMNS


def source_in(example: Mapping[str, Any], text_field: str) -> Row:
    """Returns a copy of an example's source. One that JSON cannot hold is left out."""
    example = without_pixels(example)
    names = {name: name for name in _COLUMNS} | {"text": text_field}
    source = {name: example[column] for name, column in names.items() if example.get(column) is not None}
    try:
        copy: Row = msgspec.json.decode(msgspec.json.encode(source))
    except (TypeError, ValueError):
        return {}
    return copy


def holds_ids(dataset: Any) -> bool:
    """Tells whether it is a `datasets.Dataset` with IDs, whose other columns no collator gets to see."""
    return hasattr(getattr(dataset, "data", None), "table") and "input_ids" in dataset.data.column_names


def sources_in_table(dataset: Any, rows: Iterable[Row], text_field: str) -> Sources:
    """Searches the Arrow table under a data set, which no transform, filter or shuffle comes between."""
    names = [name for name in dataset.data.column_names if name in (*_COLUMNS, text_field)]
    table, found = dataset.data.table.select(names), Sources()
    missing = {ids: spellings(row) for row in rows if names for ids in spellings(row)}
    first = searched = 0
    for chunk in dataset.data.table.column("input_ids").chunks:
        if not missing or searched > MOST_SEARCHED_TOKENS:
            break
        # A row's sum rules out nearly all the others, at the speed of numpy.
        totals = np.concatenate(([0], np.cumsum(chunk.flatten().to_numpy(), dtype=np.int64)))
        ends = np.cumsum(chunk.value_lengths().fill_null(0).to_numpy())
        sums = np.diff(totals[ends], prepend=0)
        for index in np.flatnonzero(np.isin(sums, list(map(sum, missing)))).tolist():
            if (ids := tuple(chunk[index].as_py() or ())) in missing:
                (stored,) = table.slice(first + index, 1).to_pylist()
                source = source_in(dataset.features.decode_example(stored), text_field)
                found[ids] = _keeping_meant_nulls(source, stored)
                for spelling in missing[ids]:
                    missing.pop(spelling, None)
        first, searched = first + len(chunk), searched + len(totals)
    return found


def _keeping_meant_nulls(source: Row, stored: Row) -> Row:
    """Writes the cells that have no padding as JSON, since the reader of rows drops the nulls of others."""
    exact = (name for name in ("messages", "tools") if isinstance(source.get(name), list))
    return source | {
        name: msgspec.json.encode(source[name]).decode()
        for name in exact
        if without_padding(stored[name]) == stored[name]
    }


@dataclass
class NotingCollator:
    """Collates as before, and notes the first examples' sources in a file, since it may run in a worker."""

    collate: Callable[[Any], Any]
    folder: Path
    text_field: str
    rows_left: int

    def __call__(self, examples: Any) -> Any:
        sources = []
        if self.rows_left > 0:
            with suppress(Exception):  # They are copied first, since a collator may change its examples.
                self.rows_left -= len(examples)
                sources = [(_ids_in(each), source_in(each, self.text_field)) for each in examples]
        batch = self.collate(examples)
        if any(source for _, source in sources):
            with suppress(Exception):
                self._note(sources, rows_of(batch))
        return batch

    def _note(self, sources: list[tuple[list[int] | None, Row]], rows: list[Row]) -> None:
        with (self.folder / f"{os.getpid()}.sources").open("ab") as file:
            for index, (ids, source) in enumerate(sources):
                if ids is None and len(rows) == len(sources):  # The collator tokenized them.
                    ids = rows[index]["input_ids"]
                if ids is not None:
                    file.write(msgspec.json.encode((ids, source)) + b"\n")


def _ids_in(example: Mapping[str, Any]) -> list[int] | None:
    ids = example.get("input_ids")
    return None if ids is None else list(map(int, ids.tolist() if hasattr(ids, "tolist") else ids))


def noted_sources(folder: Path) -> Sources:
    """Reads what a `NotingCollator` wrote. A worker may be in the middle of a file's last line."""
    lines = (line for path in folder.glob("*.sources") for line in path.read_bytes().split(b"\n")[:-1])
    return dict(msgspec.json.decode(line, type=tuple[tuple[int, ...], Row]) for line in lines)


def with_source(row: Row, sources: Sources) -> Row:
    return row | next((sources[ids] for ids in spellings(row) if ids in sources), {})
