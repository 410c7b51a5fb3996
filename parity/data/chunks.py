"""A chunk is a bounded run of one file's records, with the place of each and the bad lines among them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 128 << 20
MAX_COLUMNS = 20_000
_KEPT_BAD_LINES = 20

Items = TypeVar("Items")
Item = TypeVar("Item")


class BadRecordError(Exception):
    """One record cannot be used. The message says what it holds instead, and never quotes the user's text."""


class BadLine(msgspec.Struct, frozen=True):
    """A line or row that was left out. Findings' IDs cover `problem`, so its wording must not change."""

    place: str
    problem: str


@dataclass
class BadLines:
    """The count and a digest of all bad lines, and the first few of them in full."""

    count: int = 0
    first: list[BadLine] = field(default_factory=list)
    digest: str = ""
    """A SHA-256 over the place and the problem of every bad line, wherever the chunks were cut."""

    def add(self, chunk: "Chunk[Any]") -> None:
        for line in chunk.bad_lines:
            self.count += 1
            self.digest = hashlib.sha256(msgspec.json.encode([self.digest, line])).hexdigest()
            if len(self.first) < _KEPT_BAD_LINES:
                self.first.append(line)

    def messages(self) -> list[str]:
        lines = [f"left out {line.place}: {line.problem}" for line in self.first]
        if self.count > len(lines):
            lines.append(f"left out {self.count - len(lines):,} more")
        return lines


@dataclass(frozen=True)
class Chunk(Generic[Items]):
    """Consecutive records of one file. A chunk can be pickled, and may hold nothing but bad lines."""

    items: Items
    file: str
    unit: Literal["line", "row"]
    numbers: Sequence[int]
    """The line on which each item starts, or its row, counted from 1."""
    problems: list[tuple[int, str]] = field(default_factory=list)
    """The number and the problem of each record that was left out."""
    size: int = 0
    """Roughly how many bytes the records took, uncompressed."""
    start: int = 0
    """How many items the reader gave before this chunk."""
    progress: float = 0.0
    """Roughly the share of the files that has been read, from 0 to 1."""

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, index: int) -> str:
        return f"{self.file}, {self.unit} {self.numbers[index]}"

    @property
    def bad_lines(self) -> list[BadLine]:
        return [BadLine(f"{self.file}, {self.unit} {at}", problem) for at, problem in sorted(self.problems)]

    def with_items(self, items: Item) -> "Chunk[Item]":
        return replace(cast("Chunk[Item]", self), items=items)

    def keep(self: "Chunk[list[Item]]", wanted: Callable[[Item], object]) -> "Chunk[list[Item]]":
        marks = list(map(wanted, self.items))
        return replace(
            self, items=list(compress(self.items, marks)), numbers=list(compress(self.numbers, marks))
        )

    def flattened(self: "Chunk[list[list[Item]]]") -> "Chunk[list[Item]]":
        """Makes an item of each member of an item. They share its place."""
        numbers = [number for number, item in zip(self.numbers, self.items, strict=True) for _ in item]
        return replace(self.with_items([each for item in self.items for each in item]), numbers=numbers)

    def convert(self: "Chunk[list[Any]]", convert: Callable[[Any], Item]) -> "Chunk[list[Item]]":
        """Converts each item. One for which `convert` raises `BadRecordError` becomes a bad line."""
        items, numbers, problems = [], [], list(self.problems)
        for number, item in zip(self.numbers, self.items, strict=True):
            try:
                items.append(convert(item))
                numbers.append(number)
            except BadRecordError as problem:
                problems.append((number, str(problem)))
        return replace(self, items=items, numbers=numbers, problems=problems)
