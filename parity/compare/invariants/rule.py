"""What an invariant is: something that must hold even where all backends agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from parity.backends import Side
from parity.cases import Answer, Case
from parity.cases.table_probe import TableProbe
from parity.models import Facts, Model
from parity.models.pipeline import Pipeline

Probe = Case | TableProbe


@dataclass(frozen=True)
class Subject:
    side: Side
    model: Model
    facts: Facts
    pipeline: Pipeline | None

    def piece(self, token_id: int) -> str:
        return (self.pipeline.pieces if self.pipeline else {}).get(token_id, f"#{token_id}")


@dataclass(frozen=True)
class Breach:
    summary: str
    key: str = ""
    """Tells apart the ways in which one rule can be broken. Snapshots store it, so it never changes."""
    sides: dict[str, Answer] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """For metadata: the values that conflict, by where each stands."""
    proof: str | None = None
    cause: str | None = None
    """Where it is narrower than the rule's."""


def _no_probes(subject: Subject) -> Iterable[Probe | None]:
    return ()


def only_metadata(subject: Subject) -> Iterable[Probe | None]:
    return [None]


@dataclass(frozen=True)
class Rule:
    name: str
    cause: str
    stage: str
    fix: str
    judge: Callable[[Subject, Any], Iterable[Breach]]
    probes: Callable[[Subject], Iterable[Probe | None]] = _no_probes
    own_data: tuple[type, ...] = ()
    """The kinds of case that it also judges in the user's data."""
    weight: Literal["hazard", "warning", "loses-content", "error"] = "warning"
    """A hazard concerns a reader that was not chosen, so it stays a warning even if it is new.
    Lost content is an error in the user's own data."""
