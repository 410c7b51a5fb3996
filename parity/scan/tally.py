"""What a scan has seen so far: counts, and a bounded number of rows.

Tallies are added in the corpus's order, so the sum is the same wherever and whenever each was made.
"""

import hashlib

import msgspec

from parity.cases import Answer, Chat, Encode, PaddedChat
from parity.cases.completion import Completion
from parity.logs.tally import LogTally
from parity.report.schema import MOST_PLACES
from parity.trained.tally import TrainedTally

MOST_KINDS = 2000
MOST_SAMPLE_BYTES = 8 << 20
OTHER_KINDS = ""
"""The kind of all the rows that came after those limits were reached."""
_DIGEST_BYTES = 32


class SampleRow(msgspec.Struct, frozen=True, omit_defaults=True):
    case: Encode | Chat | PaddedChat | Completion | None = None
    answers: list[Answer] = []
    records: list[str] = []
    """For a group, these are as many of its first records as show the fault."""
    tokens: int = 0

    @property
    def text(self) -> str | None:
        return self.case.input_text if self.case else None


class RowBucket(msgspec.Struct):
    """Counts the rows of one kind, and keeps the first, which stands for all."""

    count: int
    digest: bytes
    """The sum of the rows' digests, which no order changes."""
    places: list[tuple[int, str]]
    """Where the first few rows stand, each after its position in the corpus."""
    sample: SampleRow
    size: int

    @property
    def first_place(self) -> str:
        return self.places[0][1]

    def add(self, later: "RowBucket") -> None:
        self.count += later.count
        total = int.from_bytes(self.digest) + int.from_bytes(later.digest)
        self.digest = total.to_bytes(_DIGEST_BYTES + 1)[1:]
        if len(self.places) < MOST_PLACES or later.places[0] < self.places[-1]:
            self.places = sorted(self.places + later.places)[:MOST_PLACES]


def single(position: int, place: str, sample: SampleRow, identity: bytes | None = None) -> RowBucket:
    encoded = msgspec.json.encode(sample)
    if identity is None and isinstance(sample.case, PaddedChat):
        identity = msgspec.json.encode(msgspec.structs.replace(sample, case=sample.case))
    return RowBucket(
        1, hashlib.sha256(identity or encoded).digest(), [(position, place)], sample, len(encoded)
    )


class RowBuckets(msgspec.Struct):
    kinds: dict[str, RowBucket] = {}
    size: int = 0

    def add(self, kind: str, bucket: RowBucket) -> None:
        if kind not in self.kinds and (len(self.kinds) >= MOST_KINDS or self.size > MOST_SAMPLE_BYTES):
            kind = OTHER_KINDS
        if kind in self.kinds:
            self.kinds[kind].add(bucket)
        else:
            self.kinds[kind] = bucket
            self.size += bucket.size

    @property
    def count(self) -> int:
        return sum(bucket.count for bucket in self.kinds.values())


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
    """How many rows fall in each bin, by the bin's least length."""
    answered: dict[str, int] = {}
    """How many cases each backend answered."""
    refused: dict[str, int] = {}
    """How many more cases each backend, or the reference, refused."""
    not_run: dict[str, str] = {}
    differing: dict[str, RowBuckets] = {}
    """The rows on which each backend differs from the reference."""
    audits: dict[str, RowBuckets] = {}
    """The rows that were sorted out, by what was looked for."""
    part: GroupPart | None = None
    trained: TrainedTally = msgspec.field(default_factory=TrainedTally)
    logs: LogTally = msgspec.field(default_factory=LogTally)

    def to_bytes(self) -> bytes:
        """Writes the tally as JSON, since a chat may hold an integer that MessagePack cannot."""
        return msgspec.json.encode(self)

    @staticmethod
    def from_bytes(content: bytes) -> "Tally":
        return msgspec.json.decode(content, type=Tally)

    def audit(self, topic: str) -> RowBuckets:
        return self.audits.setdefault(topic, RowBuckets())

    def found(self, topic: str) -> RowBuckets:
        """Returns what `audit` does, without changing the tally, so that several threads may read it."""
        return self.audits.get(topic, RowBuckets())

    def add(self, later: "Tally") -> None:
        """Adds all of a later tally but its `part`. The positions in it count from its own first row."""
        for mine, theirs in ((self.differing, later.differing), (self.audits, later.audits)):
            for name, buckets in theirs.items():
                for kind, bucket in buckets.kinds.items():
                    bucket.places = [(self.rows + position, place) for position, place in bucket.places]
                    mine.setdefault(name, RowBuckets()).add(kind, bucket)
        for least, count in later.histogram.items():
            self.histogram[least] = self.histogram.get(least, 0) + count
        for ours, added in ((self.answered, later.answered), (self.refused, later.refused)):
            for name, count in added.items():
                ours[name] = ours.get(name, 0) + count
        self.trained.add(later.trained)
        self.logs.add(later.logs)
        self.not_run = later.not_run | self.not_run
        self.batches += later.batches
        self.rows += later.rows
        self.groups += later.groups
        self.tokens += later.tokens
        self.longest, self.progress = max(self.longest, later.longest), later.progress
