"""Lines up two lists of IDs, so that what differs stands together."""

import re
from dataclasses import dataclass
from itertools import groupby, zip_longest

from rapidfuzz.distance import Levenshtein

from parity.cases.example import SideResult
from parity.cases.trained_row import WITHHELD

SHORTEST_RUN = 8
_SPECIAL = re.compile(r"<.{2,}>|\[.{2,}\]")


@dataclass(frozen=True)
class Token:
    id: int
    piece: str
    hex: str
    count: int = 1
    """How many times it stands in a row, where it stands for a run such as an image's."""

    @property
    def shown_id(self) -> str:
        return "" if self.id == WITHHELD else str(self.id)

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
        return self.left is None or self.right is None or _key(self.left) != _key(self.right)


def _key(token: Token) -> int:
    return token.id + ((token.count - 1) << 33)


def tokens(side: SideResult) -> list[Token]:
    """A long run of one special token, such as an image's, becomes one token with its count."""
    ids = side.ids or []
    pieces, spelled = ([*(each or []), *[""] * len(ids)] for each in (side.pieces, side.bytes))
    found = []
    for token, members in groupby(map(Token, ids, pieces, spelled)):
        count = len(list(members))
        is_run = count >= SHORTEST_RUN and _SPECIAL.fullmatch(token.piece)
        found += [Token(token.id, f"{token.piece}×{count}", "", count)] if is_run else [token] * count
    return found


def align(left: SideResult, right: SideResult) -> list[Column]:
    ours, theirs = tokens(left), tokens(right)
    columns = []
    for edit in Levenshtein.opcodes(list(map(_key, ours)), list(map(_key, theirs))):
        upper, lower = ours[edit.src_start : edit.src_end], theirs[edit.dest_start : edit.dest_end]
        columns += [Column(*pair) for pair in zip_longest(upper, lower)]
    return columns


def window(columns: list[Column], before: int, size: int) -> tuple[int, list[Column]]:
    """Returns the columns around the first difference, and how many come before them."""
    first = next((index for index, column in enumerate(columns) if column.differs), 0)
    start = max(0, first - before)
    return start, columns[start : start + size]
