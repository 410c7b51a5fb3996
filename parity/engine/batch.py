"""The unit of the engine's work: about a megabyte of rows, serialized as the backends are sent it."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import force_setattr

from parity.cases import Encode
from parity.data.discovery import Kind
from parity.store import compressed, decompressed


class RowBatch(msgspec.Struct, frozen=True, dict=True, kw_only=True):
    kind: Kind
    content: bytes
    """A JSON array: the rows, whatever their kind, then the `openings`. Most batches are never parsed."""
    files: list[str]
    """The files that the rows come from, each with its unit, as in `a.csv, line`."""
    numbers: list[int]
    places: list[str] = []
    """Where each row stands, for rows that come from no file."""
    before: int = 0
    """How many rows of the batch before stand first in `content`. Some of the next may follow its own."""
    file_of: list[int] = []
    """For each row, its place in `files`, where they are several."""
    starts: list[int] = []
    """The first row of each group. Only a group that fills whole batches is cut."""
    keys: list[str | None] = []
    openings: list[int] = []
    """The rows whose start is asked too: those that open a time series, and those that have a prompt."""
    continues: bool = False
    """Its one group began in the batch before."""
    unfinished: bool = False
    """Its one group goes on in the next."""
    progress: float = 0.0
    digest: str = ""
    """The digest of `content`. It is stored, so that a second scan need not work it out."""

    def __post_init__(self) -> None:
        if not self.digest:
            force_setattr(self, "digest", hashlib.sha256(self.content).hexdigest())

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def size(self) -> int:
        """How many cases it holds."""
        return self.rows + len(self.openings)

    @property
    def adds_special_tokens(self) -> bool:
        """A text is encoded as a completion's prompt is, and a record as training does."""
        return self.kind == "texts"

    @cached_property
    def texts(self) -> list[str]:
        return msgspec.json.decode(self.content, type=list[str])

    @cached_property
    def cases(self) -> Sequence[Encode]:
        return [Encode(text, self.adds_special_tokens) for text in self.texts]

    @property
    def groups(self) -> list[range]:
        return list(map(range, self.starts, [*self.starts[1:], self.rows]))

    def row_of(self, index: int) -> int:
        return index if index < self.rows else self.openings[index - self.rows]

    def place(self, row: int) -> str:
        if self.places:
            return self.places[row]
        return f"{self.files[self.file_of[row] if self.file_of else 0]} {self.numbers[row]}"

    def to_bytes(self) -> bytes:
        return compressed(msgspec.msgpack.encode(self))

    @staticmethod
    def from_bytes(content: bytes) -> "RowBatch":
        return msgspec.msgpack.decode(decompressed(content), type=RowBatch)
