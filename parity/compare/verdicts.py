"""What a rule can say about one input. An input about which no rule says `Agreed` has not been compared."""

from typing import Any

import msgspec

from parity.cases import Answer
from parity.cases.example import ExampleInput
from parity.causes import Cause
from parity.severity import Seen


class Agreed(msgspec.Struct, frozen=True):
    """The input was compared with what it must be, and is equal to that."""


class NotCompared(msgspec.Struct, frozen=True):
    """What the input must be could not be worked out."""

    reason: str
    """A fixed sentence that says why, and what would help. It never holds the user's text."""
    apart: bool = False
    """The line is plainly no input, such as a health check, so it does not count against its file."""


class Violation(msgspec.Struct, frozen=True, omit_defaults=True):
    """One way in which an input breaks a rule."""

    summary: str
    key: str = ""
    """With the rule's name, it names the finding. Snapshots store it, so it never changes."""
    sides: dict[str, Answer] = {}
    """What must be, and then what is. With `values`, these are what a waiver covers."""
    values: dict[str, Any] = {}
    """Any other values that conflict, by where each stands."""
    proof: str | None = None
    cause: Cause | None = None
    """This, `fix`, `stage` and `seen` are given where they are not the rule's."""
    fix: str | None = None
    stage: str | None = None
    seen: Seen | None = None
    incidental: bool = False
    """On our own probes, it matters only to a use that the run does not show."""
    case: ExampleInput | None = None
    """The part of the input to show and to replay, where that is not all of it."""
    position: int | None = None
    """Where it shows, among the IDs of the last side."""
    turn: int | None = None
    """In a rollout, the turn that it is in, counted from 1."""
    is_mismatch: bool = False
    """The two sides are answers to `case`, so its cause is looked for as between two backends."""
    fixed_by_flags: bool = False
    """The flags that `parity serve-config` writes clear it."""


Verdict = Agreed | NotCompared | Violation
