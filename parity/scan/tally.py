"""What a scan has seen so far: counts, and a bounded number of examples.

Tallies are added in the corpus's order, so the sum is the same wherever and whenever each was made.
"""

import hashlib

import msgspec

from parity.cases import Answer, Chat, Encode

MOST_PLACES = 5
MOST_KINDS = 2000
MOST_EXAMPLE_BYTES = 8 << 20
OTHER_KINDS = ""
"""The pile of whatever came after those limits were reached."""
_DIGEST_BYTES = 32


class Example(msgspec.Struct, frozen=True, omit_defaults=True):
    case: Encode | Chat | None = None
    answers: list[Answer] = []
    records: list[str] = []
    """Of a group: as many of its first records as show the fault."""
    tokens: int = 0


class Pile(msgspec.Struct):
    """Rows of one kind. The first stands for all."""

    count: int
    digest: bytes
    """The sum of the rows' digests, which no order changes."""
    places: list[tuple[int, str]]
    """Of the first few, each after its position in the corpus."""
    example: Example
    size: int

    def add(self, later: "Pile") -> None:
        self.count += later.count
        total = int.from_bytes(self.digest) + int.from_bytes(later.digest)
        self.digest = total.to_bytes(_DIGEST_BYTES + 1)[1:]
        if len(self.places) < MOST_PLACES or later.places[0] < self.places[-1]:
            self.places = sorted(self.places + later.places)[:MOST_PLACES]


def single(position: int, place: str, example: Example, identity: bytes | None = None) -> Pile:
    encoded = msgspec.json.encode(example)
    return Pile(1, hashlib.sha256(identity or encoded).digest(), [(position, place)], example, len(encoded))


class Piles(msgspec.Struct):
    kinds: dict[str, Pile] = {}
    size: int = 0

    def add(self, kind: str, pile: Pile) -> None:
        if kind not in self.kinds and (len(self.kinds) >= MOST_KINDS or self.size > MOST_EXAMPLE_BYTES):
            kind = OTHER_KINDS
        if kind in self.kinds:
            self.kinds[kind].add(pile)
        else:
            self.kinds[kind] = pile
            self.size += pile.size

    @property
    def count(self) -> int:
        return sum(pile.count for pile in self.kinds.values())


class GroupPart(msgspec.Struct):
    """What one batch holds of a group that is longer."""

    position: int
    place: str
    tokens: int
    records: list[str]
    unfinished: bool


class Tally(msgspec.Struct):
    batches: int = 0
    progress: float = 0.0
    rows: int = 0
    groups: int = 0
    tokens: int = 0
    longest: int = 0
    histogram: dict[int, int] = {}
    """By the least length of each bin."""
    answered: dict[str, int] = {}
    """How many cases, by backend."""
    not_run: dict[str, str] = {}
    differing: dict[str, Piles] = {}
    """By backend."""
    audits: dict[str, Piles] = {}
    """By what was looked for."""
    part: GroupPart | None = None

    def to_bytes(self) -> bytes:
        """As JSON, since a chat may hold an integer that MessagePack cannot."""
        return msgspec.json.encode(self)

    @staticmethod
    def from_bytes(content: bytes) -> "Tally":
        return msgspec.json.decode(content, type=Tally)

    def audit(self, topic: str) -> Piles:
        return self.audits.setdefault(topic, Piles())

    def add(self, later: "Tally") -> None:
        """All but `part`. The positions in `later` count from its own first row."""
        for mine, theirs in ((self.differing, later.differing), (self.audits, later.audits)):
            for name, piles in theirs.items():
                for kind, pile in piles.kinds.items():
                    pile.places = [(self.rows + position, place) for position, place in pile.places]
                    mine.setdefault(name, Piles()).add(kind, pile)
        for least, count in later.histogram.items():
            self.histogram[least] = self.histogram.get(least, 0) + count
        for name, count in later.answered.items():
            self.answered[name] = self.answered.get(name, 0) + count
        self.not_run = later.not_run | self.not_run
        self.batches += later.batches
        self.rows += later.rows
        self.groups += later.groups
        self.tokens += later.tokens
        self.longest, self.progress = max(self.longest, later.longest), later.progress
