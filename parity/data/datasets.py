"""Reads data that fits in memory, all at once."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic

from parity.data.chats import Conversation
from parity.data.chunks import BadLines, Chunk, Item, Items
from parity.data.options import ReadOptions
from parity.data.readers import Reader, open_chats, open_examples, open_table, open_texts
from parity.data.texts import Example
from parity.errors import InputError
from parity.storage import MAX_FILE_BYTES

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Dataset(Generic[Items]):
    name: str
    items: Items
    bad_lines: BadLines
    notes: list[str]
    """The notes tell the user what was assumed or skipped. One may name a column, but no value."""
    _places: list[Chunk[None]] = field(repr=False)

    def place(self, index: int) -> str:
        """Says where an item stands, as `FILE, line N` or `FILE, row N`."""
        chunk = self._places[bisect_right(self._places, index, key=lambda chunk: chunk.start) - 1]
        return chunk.place(index - chunk.start)


def read_texts(sources: Sequence[str], options: ReadOptions) -> Dataset[list[str]]:
    return _collect(open_texts(sources, options), _joined)


def read_examples(sources: Sequence[str], options: ReadOptions) -> Dataset[list[Example]]:
    return _collect(open_examples(sources, options), _joined)


def read_chats(sources: Sequence[str], options: ReadOptions) -> Dataset[list[Conversation]]:
    return _collect(open_chats(sources, options), _joined)


def read_all(reader: Reader[list[Item]]) -> Dataset[list[Item]]:
    return _collect(reader, _joined)


def read_table(sources: Sequence[str], options: ReadOptions) -> Dataset["DataFrame"]:
    import pandas as pd

    reader = open_table(sources, options)
    return _collect(reader, lambda parts: pd.concat(parts) if parts else pd.DataFrame(columns=reader.columns))


def _joined(parts: list[list[Item]]) -> list[Item]:
    return list(chain.from_iterable(parts))


def _collect(reader: Reader[Items], join: Callable[[list[Items]], Items]) -> Dataset[Items]:
    parts, places = [], []
    bad_lines, size = BadLines(), 0
    with reader:
        for chunk in reader:
            size += chunk.size
            if size > MAX_FILE_BYTES:
                raise InputError(
                    f"{reader.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for data that is held in "
                    "memory. Use `parity scan`, which streams it."
                )
            bad_lines.add(chunk)
            if len(chunk):
                parts.append(chunk.items)
                places.append(chunk.with_items(None))
        return Dataset(reader.name, join(parts), bad_lines, reader.notes, places)
