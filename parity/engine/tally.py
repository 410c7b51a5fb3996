"""What the rows so far came to: their counts, and a bounded number of their differences.

Tallies are added in the order of the rows, so the sum is the same wherever and whenever each was made.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from parity.cases.contract import Contract
from parity.cases.example import ExampleInput
from parity.compare.verdicts import NotCompared, Violation
from parity.counting import Counts
from parity.engine.batch import RowBatch
from parity.fingerprints import Fingerprints

MOST_PLACES, MOST_BREAKS, MOST_KINDS = 5, 1000, 2000
MOST_SAMPLE_BYTES = 8 << 20
OTHER_KINDS = ""
"""The kind of all the rows that came after those limits were reached."""
BY_KEY = "key:"
"""This starts a kind that is one of a rule's few keys. Each is kept, since their severities differ."""
Key = TypeVar("Key")


class Sample(msgspec.Struct, frozen=True, omit_defaults=True):
    case: ExampleInput | None = None
    violation: Violation | None = None
    records: list[str] = []
    """For a table's group, as many of its first records as show the fault."""
    tokens: int = 0

    @property
    def text(self) -> str | None:
        return self.case.input_text if self.case else None


class Bucket(msgspec.Struct):
    """Counts the rows of one kind, and keeps the first, which stands for all."""

    fingerprints: Fingerprints
    places: list[tuple[int, str]]
    """Where the first few rows stand, each after its position among the rows."""
    sample: Sample

    @property
    def first_place(self) -> str:
        return self.places[0][1]

    def add(self, later: "Bucket") -> None:
        self.fingerprints += later.fingerprints
        if len(self.places) < MOST_PLACES or later.places[0] < self.places[-1]:
            self.places = sorted({*self.places, *later.places})[:MOST_PLACES]


class Buckets(msgspec.Struct):
    kinds: dict[str, Bucket] = {}
    size: int = 0

    def add(self, kind: str, bucket: Bucket) -> None:
        is_full = len(self.kinds) >= MOST_KINDS or self.size > MOST_SAMPLE_BYTES
        if is_full and kind not in self.kinds and not kind.startswith(BY_KEY):
            kind = OTHER_KINDS
        if kind in self.kinds:
            self.kinds[kind].add(bucket)
        else:
            self.kinds[kind] = bucket
            self.size += len(msgspec.json.encode(bucket.sample))


class GroupPart(msgspec.Struct):
    """What one batch holds of a table's group that is longer."""

    position: int
    place: str
    tokens: int
    records: list[str]
    unfinished: bool
    agreed: int
    """How many of its rows were counted as agreed, which they are not if the group does not fit."""


class Answered(msgspec.Struct):
    """What one backend made of the rows."""

    rows: Counts = Counts()
    operations: dict[str, int] = {}
    """How many cases of each operation it answered."""
    refused: int = 0
    """How many more cases it, or the reference, refused."""


class Tally(msgspec.Struct):
    batches: int = 0
    progress: float = 0.0
    rows: int = 0
    longest: int = 0
    histogram: dict[int, int] = {}
    """How many documents fall in each bin, by the bin's least length."""
    figures: dict[str, int] = {}
    """The numbers in the summary of a file, by their names in the report."""
    answered: dict[str, Answered] = {}
    files: dict[str, Counts] = {}
    """What the reference made of each file's rows."""
    not_run: dict[str, str] = {}
    topics: dict[str, Buckets] = {}
    """The rows that were sorted out: under a rule's name, a backend's, or what else was looked for."""
    breaks: list[tuple[str, int, int, str, str]] = []
    """The place, turn, position, cause and key of the first violations that lie in a rollout's turn."""
    part: GroupPart | None = None
    contract: Contract = msgspec.field(default_factory=Contract)

    def to_bytes(self) -> bytes:
        """Writes the tally as JSON, since a chat may hold an integer that MessagePack cannot."""
        return msgspec.json.encode(self)

    @staticmethod
    def from_bytes(content: bytes) -> "Tally":
        return msgspec.json.decode(content, type=Tally)

    def of(self, backend: str) -> Answered:
        return self.answered.setdefault(backend, Answered())

    def note(self, topic: str, kind: str, row: int, place: str, sample: Sample, difference: object) -> None:
        """Counts one row. `difference` is what a waiver of its finding would cover."""
        bucket = Bucket(Fingerprints.of(difference), [(row, place)], sample)
        self.topics.setdefault(topic, Buckets()).add(kind, bucket)

    def found(self, topic: str) -> Buckets:
        return self.topics.get(topic, Buckets())

    def add(self, later: "Tally") -> None:
        """Adds all of a later tally but its `part`. The positions in it count from its own first row."""
        for topic, buckets in later.topics.items():
            for kind, bucket in buckets.kinds.items():
                bucket.places = [(self.rows + position, place) for position, place in bucket.places]
                self.topics.setdefault(topic, Buckets()).add(kind, bucket)
        for name, theirs in later.answered.items():
            ours = self.of(name)
            ours.rows, ours.refused = ours.rows + theirs.rows, ours.refused + theirs.refused
            add_numbers(ours.operations, theirs.operations)
        for name, counts in later.files.items():
            self.files[name] = self.files.get(name, Counts()) + counts
        add_numbers(self.histogram, later.histogram)
        add_numbers(self.figures, later.figures)
        self.breaks += later.breaks[: MOST_BREAKS - len(self.breaks)]
        self.not_run = later.not_run | self.not_run
        self.contract += later.contract
        self.batches += later.batches
        self.rows += later.rows
        self.longest, self.progress = max(self.longest, later.longest), later.progress


class Ledger:
    """Puts each row of a batch in exactly one state, for one backend, and notes differences in the tally.

    Only the rows that did not agree are entered, since most rows are never looked at alone.
    """

    def __init__(self, tally: Tally, batch: RowBatch) -> None:
        self.tally, self.batch = tally, batch
        self.differed: set[int] = set()
        self._left_out: dict[int, NotCompared] = {}

    def note(self, topic: str, kind: str, row: int, sample: Sample, difference: object = None) -> None:
        self.tally.note(topic, kind, row, self.batch.place(row), sample, difference)

    def leave_out(self, row: int, why: NotCompared) -> None:
        if row not in self._left_out or (self._left_out[row].apart and not why.apart):
            self._left_out[row] = why

    def agreed_among(self, rows: range) -> int:
        return sum(row not in self.differed and row not in self._left_out for row in rows)

    def counts(self) -> Counts:
        reasons = Counter(why for row, why in self._left_out.items() if row not in self.differed)
        counts = Counts.of(self.batch.rows - len(self.differed) - reasons.total(), len(self.differed))
        for why, count in reasons.items():
            counts += Counts.left_out(why.reason, count, why.apart)
        return counts


def add_numbers(total: dict[Key, int], more: Mapping[Key, int]) -> None:
    for name, count in more.items():
        total[name] = total.get(name, 0) + count
