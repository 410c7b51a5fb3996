"""Data that fits in memory, read whole."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic

from parity.data.chats import Conversation
from parity.data.chunks import BadLines, Chunk, Item, Items, with_items
from parity.data.options import ReadOptions
from parity.data.streams import Stream, open_chats, open_table, open_texts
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
    """What was assumed or skipped, for the user to see. A note may name a column, but no value."""
    _places: list[Chunk[None]] = field(repr=False)

    def place(self, index: int) -> str:
        """Where an item stands: `FILE, line N` or `FILE, row N`."""
        chunk = self._places[bisect_right(self._places, index, key=lambda chunk: chunk.start) - 1]
        return chunk.place(index - chunk.start)


def read_texts(sources: Sequence[str], options: ReadOptions) -> Dataset[list[str]]:
    return _collect(open_texts(sources, options), _joined)


def read_chats(sources: Sequence[str], options: ReadOptions) -> Dataset[list[Conversation]]:
    return _collect(open_chats(sources, options), _joined)


def read_table(sources: Sequence[str], options: ReadOptions) -> Dataset["DataFrame"]:
    import pandas as pd

    stream = open_table(sources, options)
    return _collect(stream, lambda parts: pd.concat(parts) if parts else pd.DataFrame(columns=stream.columns))


def _joined(parts: list[list[Item]]) -> list[Item]:
    return list(chain.from_iterable(parts))


def _collect(stream: Stream[Items], join: Callable[[list[Items]], Items]) -> Dataset[Items]:
    parts, places = [], []
    bad_lines, size = BadLines(), 0
    with stream:
        for chunk in stream:
            size += chunk.size
            if size > MAX_FILE_BYTES:
                raise InputError(
                    f"{stream.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for data that is held in "
                    "memory. Use `parity scan`, which streams it."
                )
            bad_lines.add(chunk)
            if len(chunk):
                parts.append(chunk.items)
                places.append(with_items(chunk, None))
        return Dataset(stream.name, join(parts), bad_lines, stream.notes, places)
