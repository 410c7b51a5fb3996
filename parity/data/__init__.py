"""Reads users' data. The `read_*` functions hold all of it in memory, and the `open_*` ones stream it."""

from parity.data.chats import Conversation
from parity.data.chunks import BadLines, BadRecordError, Chunk
from parity.data.datasets import Dataset, read_chats, read_table, read_texts
from parity.data.options import FORMATS, ReadOptions
from parity.data.readers import Reader, TableReader, open_table, open_texts
from parity.data.sources import Source

__all__ = [
    "FORMATS",
    "BadLines",
    "BadRecordError",
    "Chunk",
    "Conversation",
    "Dataset",
    "ReadOptions",
    "Reader",
    "Source",
    "TableReader",
    "open_table",
    "open_texts",
    "read_chats",
    "read_table",
    "read_texts",
]
