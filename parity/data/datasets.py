"""Reads data that fits in memory, all at once."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Generic

from parity.data.chats import Conversation, chat_chunks
from parity.data.chunks import CHUNK_BYTES, BadLines, Chunk, Item, Items
from parity.data.options import ReadOptions
from parity.data.readers import Reader, open_table, open_texts
from parity.data.texts import TextRow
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


def read_texts(
    sources: Sequence[str], options: ReadOptions, is_pooling: bool = False
) -> Dataset[list[TextRow]]:
    return read_all(open_texts(sources, options, is_pooling=is_pooling))


def read_chats(sources: Sequence[str], options: ReadOptions) -> Dataset[list[Conversation]]:
    return read_all(Reader(sources, options, "chats", CHUNK_BYTES, chat_chunks))


def read_all(reader: Reader[list[Item]]) -> Dataset[list[Item]]:
    return _collect(reader, lambda parts: list(chain.from_iterable(parts)))


def read_table(sources: Sequence[str], options: ReadOptions) -> Dataset["DataFrame"]:
    import pandas as pd

    reader = open_table(sources, options)
    return _collect(reader, lambda parts: pd.concat(parts) if parts else pd.DataFrame(columns=reader.columns))


def _collect(reader: Reader[Items], join: Callable[[list[Items]], Items]) -> Dataset[Items]:
    def too_large(how: str = f"is over the limit of {MAX_FILE_BYTES >> 20} MiB") -> InputError:
        return InputError(
            f"{reader.name} {how}, and this command holds all its data in memory. "
            "Give it a sample, and check the whole with `parity scan`, which streams it."
        )

    parts, places = [], []
    bad_lines, size = BadLines(), 0
    with reader:
        if reader.is_known_to_exceed(MAX_FILE_BYTES):
            raise too_large()
        try:
            for chunk in reader:
                if (size := size + chunk.size) > MAX_FILE_BYTES:
                    raise too_large()
                bad_lines.add(chunk)
                if len(chunk):
                    parts.append(chunk.items)
                    places.append(chunk.with_items(None))
            return Dataset(reader.name, join(parts), bad_lines, reader.notes, places)
        except MemoryError:
            parts.clear()
            raise too_large("does not fit in the memory that is free") from None
