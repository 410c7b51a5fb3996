"""Lines up two lists of IDs, so that what differs stands together."""

from dataclasses import dataclass
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein

from parity.cases.witness import SideResult


@dataclass(frozen=True)
class Token:
    id: int
    piece: str
    hex: str

    @property
    def text(self) -> str:
        """The text that it stands for, with spaces shown. A part of a character keeps its bytes."""
        try:
            return bytes.fromhex(self.hex).decode(errors="backslashreplace").replace(" ", "␣") or self.piece
        except ValueError:
            return self.piece


@dataclass(frozen=True)
class Column:
    left: Token | None
    right: Token | None

    @property
    def differs(self) -> bool:
        return self.left is None or self.right is None or self.left.id != self.right.id


def tokens(side: SideResult) -> list[Token]:
    ids = side.ids or []
    pieces, spelled = ([*(each or []), *[""] * len(ids)] for each in (side.pieces, side.bytes))
    return list(map(Token, ids, pieces, spelled))


def align(left: SideResult, right: SideResult) -> list[Column]:
    ours, theirs = tokens(left), tokens(right)
    columns = []
    for edit in Levenshtein.opcodes(left.ids or [], right.ids or []):
        upper, lower = ours[edit.src_start : edit.src_end], theirs[edit.dest_start : edit.dest_end]
        columns += [Column(*pair) for pair in zip_longest(upper, lower)]
    return columns


def window(columns: list[Column], before: int, size: int) -> tuple[int, list[Column]]:
    """Returns the columns around the first difference, and how many come before them."""
    first = next((index for index, column in enumerate(columns) if column.differs), 0)
    start = max(0, first - before)
    return start, columns[start : start + size]
