"""Finds the messages or the text that each sampled row was made of, without drawing on the data set."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from parity.callback.batches import PER_TOKEN, Row, rows_of, spellings
from parity.callback.images import without_pixels
from parity.callback.variety import Variety, lengths_of
from parity.data.images import COLUMNS
from parity.data.padding import without_padding
from parity.inputs.trained.answers import PARTS, answers_among, one_for_each_answer

Sources = dict[tuple[int, ...], Row]
"""Maps a row's IDs to the columns that it was made of."""
FIRST, RARE = ".first", ".rare"
_SEARCHED_AT_ONCE = 4096
_PAIR = ("chosen", "rejected")
_OF_TEXT = ("messages", "conversations", "prompt", "completion", "tools", "system", "chat_template_kwargs")
_COLUMNS = (*_OF_TEXT, *COLUMNS)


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


def id_columns(dataset: Any) -> list[tuple[str, ...]]:
    """Names, for each row that a record of a `datasets.Dataset` becomes, the columns that hold its IDs.

    Where there are any, no collator gets to see the other columns.
    """
    names = dataset.data.column_names if hasattr(getattr(dataset, "data", None), "table") else ()
    return [("input_ids",)] if "input_ids" in names else [each.id_columns for each in answers_among(names)]


def source_columns(dataset: Any, text_field: str) -> list[str]:
    return [name for name in dataset.data.column_names if name in (*_COLUMNS, *_PAIR, text_field)]


def _for_each_answer(record: Row) -> list[Row]:
    return [record] if "input_ids" in record else one_for_each_answer(record)


def rows_at(dataset: Any, index: int, text_field: str) -> list[tuple[Row, Row]]:
    """Returns the columns and the source of each row that one record of the Arrow table becomes."""
    wanted = (*PER_TOKEN, *PARTS, "label", *source_columns(dataset, text_field))
    table = dataset.data.table.select([name for name in dataset.data.column_names if name in wanted])
    (stored,) = table.slice(index, 1).to_pylist()
    pairs = zip(*map(_for_each_answer, (stored, dataset.features.decode_example(stored))), strict=True)
    field = text_field if "input_ids" in stored else "text"
    return [(raw, _keeping_meant_nulls(source_in(decoded, field), raw)) for raw, decoded in pairs]


def sums_of(lists: Iterable[Any], limit: int | None = None) -> Any:
    """Adds up the first `limit` numbers of each row, which goes on from one Arrow array to the next."""
    sums, room = 0, limit or np.inf
    for each in lists:
        totals = np.concatenate(([0], np.cumsum(each.flatten().to_numpy(), dtype=np.int64)))
        lengths = lengths_of(each)
        starts, kept = np.cumsum(lengths) - lengths, np.minimum(lengths, room).astype(np.int64)
        sums, room = sums + totals[starts + kept] - totals[starts], room - kept
    return sums


def sources_in_table(
    dataset: Any, rows: Iterable[Row], text_field: str, limit: int | None, most_tokens: int
) -> Sources:
    """Searches the Arrow table under a data set, which no transform, filter or shuffle comes between.

    The trainer feeds only the first `limit` IDs of a record.
    """
    found, layouts = Sources(), id_columns(dataset)
    missing = {ids: spellings(row) for row in rows for ids in spellings(row)}
    first = searched = 0
    for batch in dataset.data.table.select(sorted(set().union(*layouts))).to_batches(_SEARCHED_AT_ONCE):
        if not missing or searched > most_tokens:
            break
        for number, names in enumerate(layouts):
            # A row's sum rules out nearly all the others, at the speed of numpy.
            lists = [batch[name] for name in names]
            for index in np.flatnonzero(np.isin(sums_of(lists, limit), list(map(sum, missing)))).tolist():
                ids = tuple(token for each in lists for token in each[index].as_py() or ())[:limit]
                if ids in missing:
                    found[ids] = rows_at(dataset, first + index, text_field)[number][1]
                    for spelling in missing[ids]:
                        missing.pop(spelling, None)
            searched += sum(len(each.flatten()) for each in lists)
        first += len(batch)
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
    """Collates as before, and notes the first rows and any of a new kind, each with its source.

    It writes them to files, since it may run in a worker.
    """

    collate: Callable[[Any], Any]
    folder: Path
    text_field: str
    rows_left: int
    trainer_classes: frozenset[str]
    variety: Variety

    def __call__(self, examples: Any) -> Any:
        sources = []
        with suppress(Exception):  # They are copied first, since a collator may change its examples.
            records = (row for each in examples for row in _for_each_answer(each))
            sources = [(_ids_in(each), source_in(each, self.text_field)) for each in records]
        batch = self.collate(examples)
        with suppress(Exception):
            self._note(sources, rows_of(batch, self.trainer_classes, examples))
        return batch

    def _note(self, sources: list[tuple[tuple[int, ...] | None, Row]], rows: list[Row]) -> None:
        if len(rows) == len(sources) and all(ids is None for ids, _ in sources):  # It tokenized them.
            rows = [row | source for row, (_, source) in zip(rows, sources, strict=True)]
        else:
            longest = max(len(spellings(row)[-1]) for row in rows)  # It may have truncated them.
            known = {ids[:end]: source for end in (longest, None) for ids, source in sources if ids}
            rows = [with_source(row, known) for row in rows]
        kept = {FIRST: rows if self.rows_left > 0 else [], RARE: list(filter(self.variety.add, rows))}
        self.rows_left -= len(rows)
        for suffix, noted in kept.items():
            if noted:
                with (self.folder / f"{os.getpid()}{suffix}").open("ab") as file:
                    file.write(msgspec.json.Encoder().encode_lines(noted))


def _ids_in(example: Mapping[str, Any]) -> tuple[int, ...] | None:
    ids = example.get("input_ids")
    return None if ids is None else tuple(ids.tolist() if hasattr(ids, "tolist") else ids)


def noted_rows(folder: Path, suffix: str) -> list[Row]:
    """Reads what a `NotingCollator` wrote. A worker may be in the middle of a file's last line."""
    files = sorted(folder.glob(f"*{suffix}"))
    return [msgspec.json.decode(line) for path in files for line in path.read_bytes().split(b"\n")[:-1]]


def noted_sources(folder: Path) -> Sources:
    return {spellings(row)[-1]: source_in(row, "text") for row in noted_rows(folder, FIRST)}


def with_source(row: Row, sources: Sources) -> Row:
    return row | next((sources[ids] for ids in spellings(row) if ids in sources), {})
