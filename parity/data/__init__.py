"""Readers of users' tables, texts and chats. `read_*` holds everything; `open_*` streams it."""

from parity.data.chats import Conversation
from parity.data.chunks import BadLine, BadLines, Chunk
from parity.data.datasets import Dataset, read_chats, read_table, read_texts
from parity.data.options import FORMATS, ReadOptions
from parity.data.streams import Stream, TableStream, open_chats, open_table, open_texts

__all__ = [
    "FORMATS",
    "BadLine",
    "BadLines",
    "Chunk",
    "Conversation",
    "Dataset",
    "ReadOptions",
    "Stream",
    "TableStream",
    "open_chats",
    "open_table",
    "open_texts",
    "read_chats",
    "read_table",
    "read_texts",
]
