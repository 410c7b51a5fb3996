"""Decides whether a finding is an error or a warning. docs/reference.md sums it up."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, assert_never

Severity = Literal["error", "warning"]
Concern = Literal["yours", "model", "upstream", "unchosen"]
"""What a warning concerns: the user's data or flags, this model, any model, or an untested set-up."""


class Seen(Enum):
    """The kinds of thing that a run can observe."""

    MISMATCH = auto()
    """A backend gives another answer than the reference."""
    CHANGE = auto()
    """The model behaves differently from its baseline."""
    UNDECIDED_CHANGE = auto()
    """It differs from its baseline, and no input shows how. Until that is accepted, the run is incomplete."""
    BROKEN_GENERATION_RULE = auto()
    """A generation prompt is not the start of what training saw."""
    DOES_NOT_FIT = auto()
    """An ID lies outside the embedding, or a row is longer than the context."""
    UNUSABLE_TEMPLATE = auto()
    """The model has a chat template that renders no chat."""
    LOST_CONTENT = auto()
    """Part of an input never reaches the model."""
    BROKEN_INVARIANT = auto()
    """Any other invariant does not hold."""
    WRONG_TRAINED_ROW = auto()
    """The IDs or the labels that a trainer fed the model break a rule."""
    DOUBTFUL_TRAINED_ROW = auto()
    """They seem to, and a correct way of training could also have left them so."""
    DRIFT = auto()
    """In a simulated conversation, the next prompt does not start with the last one and its output."""
    DRIFT_IN_ROLLOUT = auto()
    """The same is seen in the IDs of the user's own rollouts."""
    LOST_ANSWER = auto()
    """With a parser, a call or an answer is lost on its way to the client or back into the prompt."""
    ALTERED_ANSWER = auto()
    """The client gets the call and the answer, but not all else as the model wrote it."""
    UNCHECKED_ROWS = auto()
    """Some of the user's rows could not be read or rendered."""
    OTHER_VERSION = auto()
    """The release of transformers that saved the model gives other IDs than the reference."""


@dataclass(frozen=True)
class Circumstances:
    """Everything that a finding's severity depends on."""

    seen: Seen
    own_data: bool = False
    """The input is the user's, and not one of our probes."""
    chosen: bool = True
    """It concerns a backend, a route or a reader that this run chose."""
    by_design: bool = False
    """The backend is meant to reshape inputs of this kind."""
    incidental: bool = False
    """It matters only to a use that this run does not show, such as tools with a template that has none."""
    known_fault: bool = False
    """It is a known bug of a library, on exactly the input that triggers it."""
    reference_refuses: bool = False
    kept_by_baseline: bool = False
    """The baseline kept the invariant that is now broken."""
    promoted: bool = False
    """The policy makes warnings of this cause errors."""


def severity_of(facts: Circumstances) -> Severity:
    return "error" if facts.promoted or _is_error(facts) else "warning"


def concern_of(facts: Circumstances, is_asked_for: bool = False) -> Concern:
    """`is_asked_for` says that it shows only with the user's files, or with a flag that they gave."""
    if facts.chosen and (facts.own_data or (is_asked_for and not facts.incidental)):
        return "yours"
    if facts.known_fault:
        return "upstream"
    is_only_probed = facts.by_design or facts.reference_refuses or facts.incidental
    return "unchosen" if is_only_probed or not facts.chosen else "model"


def _is_error(facts: Circumstances) -> bool:
    if not facts.chosen:
        return False
    match facts.seen:
        case Seen.MISMATCH:
            is_excused_on_probes = facts.by_design or facts.reference_refuses
            return not facts.known_fault and (facts.own_data or not is_excused_on_probes)
        case Seen.CHANGE | Seen.BROKEN_GENERATION_RULE | Seen.DOES_NOT_FIT | Seen.UNUSABLE_TEMPLATE:
            return True
        case Seen.WRONG_TRAINED_ROW | Seen.DRIFT_IN_ROLLOUT | Seen.LOST_ANSWER:
            return True
        case Seen.LOST_CONTENT:
            return facts.own_data or facts.kept_by_baseline
        case Seen.OTHER_VERSION:
            return facts.own_data
        case Seen.BROKEN_INVARIANT:
            return facts.kept_by_baseline
        case (
            Seen.UNDECIDED_CHANGE
            | Seen.UNCHECKED_ROWS
            | Seen.DOUBTFUL_TRAINED_ROW
            | Seen.DRIFT
            | Seen.ALTERED_ANSWER
        ):
            return False
    assert_never(facts.seen)
