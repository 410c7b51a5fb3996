"""A bounded piece of one file, and where each of its items stands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, TypeVar

import msgspec

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 128 << 20
MAX_COLUMNS = 20_000
_KEPT_BAD_LINES = 20

Items = TypeVar("Items")
Item = TypeVar("Item")


class BadLine(msgspec.Struct, frozen=True):
    """A line or row that was left out. `problem` never quotes the user's text."""

    place: str
    problem: str


@dataclass
class BadLines:
    """Counts them all, and keeps the first."""

    count: int = 0
    first: list[BadLine] = field(default_factory=list)

    def add(self, chunk: "Chunk[Any]") -> None:
        self.count += len(chunk.faults)
        if chunk.faults and len(self.first) < _KEPT_BAD_LINES:
            self.first += chunk.bad_lines[: _KEPT_BAD_LINES - len(self.first)]

    def messages(self) -> list[str]:
        lines = [f"left out {line.place}: {line.problem}" for line in self.first]
        return lines + [f"left out {self.count - len(lines):,} more"] * (self.count > len(lines))


class Unusable(Exception):
    """One record cannot be used. The message becomes a `BadLine.problem`."""


@dataclass(frozen=True)
class Chunk(Generic[Items]):
    """Consecutive records of one file. It can be pickled, and may hold nothing but bad lines."""

    items: Items
    file: str
    unit: Literal["line", "row"]
    numbers: Sequence[int]
    """For each item, the line on which it starts or its row, from 1."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The number and the problem of each record that was left out."""
    size: int = 0
    """Roughly the bytes that the records took, uncompressed."""
    start: int = 0
    """How many items the stream gave before this chunk."""
    progress: float = 0.0
    """Roughly the share of the stream that has been read, from 0 to 1."""

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, index: int) -> str:
        return f"{self.file}, {self.unit} {self.numbers[index]}"

    @property
    def bad_lines(self) -> list[BadLine]:
        return [BadLine(f"{self.file}, {self.unit} {at}", problem) for at, problem in sorted(self.faults)]


def with_items(chunk: Chunk[Any], items: Items) -> Chunk[Items]:
    return replace(chunk, items=items)


def convert_each(chunk: Chunk[list[Any]], convert: Callable[[Any], Item]) -> Chunk[list[Item]]:
    """An item for which `convert` raises `Unusable` becomes a bad line."""
    items, numbers, faults = [], [], list(chunk.faults)
    for number, item in zip(chunk.numbers, chunk.items, strict=True):
        try:
            items.append(convert(item))
            numbers.append(number)
        except Unusable as problem:
            faults.append((number, str(problem)))
    return replace(chunk, items=items, numbers=numbers, faults=faults)
