"""What an invariant is: something that must hold even where all backends agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from parity.backends import Side
from parity.cases import Answer, Case
from parity.cases.completion import Completion
from parity.cases.table_probe import TableProbe
from parity.causes import Cause
from parity.compare.invariants.row_filters import RowFilter
from parity.memo import once
from parity.models import Facts, Model
from parity.models.declared import as_ids
from parity.models.pipeline import Pipeline
from parity.models.stopping import StopIds, stop_ids
from parity.severity import Seen

Probe = Case | TableProbe | Completion


@dataclass(frozen=True)
class InspectedModel:
    """A model as one backend loaded it, with what that backend says about it."""

    side: Side
    model: Model
    facts: Facts
    pipeline: Pipeline | None
    assumed_stop_ids: list[int] | None = None
    """For a tokenizer that was saved alone, the baseline's stop IDs."""
    source_of_stop_ids: Model | None = None
    """The folder that a flag of `vllm serve` names in place of the model's."""

    @once
    def stops(self) -> StopIds:
        eos = self.facts.role_id("eos")
        if self.assumed_stop_ids is not None and self.source_of_stop_ids is None:
            return StopIds(sorted({*self.assumed_stop_ids, *as_ids(eos)}), [], None)
        return stop_ids(self.source_of_stop_ids or self.model, eos, self.side.config_stop_ids)

    def piece(self, token_id: int) -> str:
        return (self.pipeline.pieces if self.pipeline else {}).get(token_id, f"#{token_id}")


@dataclass(frozen=True)
class Violation:
    """One way in which a rule is broken."""

    summary: str
    key: str = ""
    """A key tells apart the ways of breaking one rule. Snapshots store it, so it never changes."""
    sides: dict[str, Answer] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """For metadata: the values that conflict, by where each stands."""
    proof: str | None = None
    cause: Cause | None = None
    """The cause, where it is narrower than the rule's."""
    fix: str | None = None
    """The fix, where it is another than the rule's."""
    incidental: bool = False
    """On our own probes, it matters only to a use that the run does not show."""


def _no_probes(inspected: InspectedModel) -> Iterable[Probe | None]:
    return ()


def only_metadata(inspected: InspectedModel) -> Iterable[Probe | None]:
    return [None]


@dataclass(frozen=True)
class Rule:
    name: str
    cause: Cause
    stage: str
    fix: str
    judge: Callable[[InspectedModel, Any], Iterable[Violation]]
    probes: Callable[[InspectedModel], Iterable[Probe | None]] = _no_probes
    rows: RowFilter | None = None
    """The user's rows that it also judges, in `check` and in `scan`."""
    asks: Callable[[InspectedModel, Any], Iterable[Case]] = lambda inspected, probe: ()
    """What `judge` is sure to ask about a row. That is asked for all rows at once, which is far quicker."""
    seen: Seen = Seen.BROKEN_INVARIANT
    concerns_other_readers: bool = False
    """Breaking it matters only to a reader that this run did not choose."""
    first_judge: Callable[[InspectedModel, Any], Iterable[Violation]] | None = None
    """How the first edition judged users' rows, where it made one finding of what is now several."""
