"""What the rows of a log came to, in bounded memory. `check` and `scan` both count rows here."""

from enum import StrEnum, auto

import msgspec

from parity.cases import TokenIds
from parity.cases.logged import LoggedOutput, LoggedTurns, Request
from parity.counting import CountedRows
from parity.logs.faults import PROMPT

MOST_BREAKS = 1000
_MOST_KINDS = 200


class Count(StrEnum):
    ROWS = auto()
    PROMPTS = auto()
    PROMPTS_WITHOUT_IDS = auto()
    OUTPUTS = auto()
    OUTPUTS_WITHOUT_TEXT = auto()
    TURNS = auto()
    BROKEN_TURNS = auto()
    TOKENS = auto()
    UNKEPT_TOKENS = auto()
    SEQUENCES = auto()
    """The rollouts that were joined into one sequence."""
    ROWS_OF_TEXT = auto()


class Break(msgspec.Struct, frozen=True):
    place: str
    turn: int
    """The turn whose prompt breaks the rule, counted from 1."""
    position: int
    """How many IDs of the history it keeps."""
    cause: str
    reason: str


class DifferingPrompt(msgspec.Struct, frozen=True, tag_field="operation", tag="prompt"):
    case: Request
    """The request as the reference was asked it."""
    logged: TokenIds


class FaultyRows(CountedRows):
    sample: DifferingPrompt | LoggedOutput | LoggedTurns


class LogTally(msgspec.Struct):
    counts: dict[Count, int] = {}
    faulty: dict[str, FaultyRows] = {}
    breaks: list[Break] = []

    def __getitem__(self, count: Count) -> int:
        return self.counts.get(count, 0)

    def count(self, name: Count, amount: int = 1) -> None:
        self.counts[name] = self[name] + amount

    def add_fault(self, kind: str, rows: FaultyRows) -> None:
        if kind.startswith(PROMPT) and kind not in self.faulty and len(self.faulty) >= _MOST_KINDS:
            kind = f"{PROMPT}:"  # Under another tokenizer, no two rows differ alike.
        if kind in self.faulty:
            self.faulty[kind].add(rows)
        else:
            self.faulty[kind] = rows

    def add(self, later: "LogTally") -> None:
        for name, amount in later.counts.items():
            self.count(name, amount)
        for kind, rows in later.faulty.items():
            self.add_fault(kind, rows)
        self.breaks += later.breaks[: MOST_BREAKS - len(self.breaks)]
