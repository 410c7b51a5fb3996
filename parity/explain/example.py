"""Turns an input and its answers into an example that reads without the tokenizer at hand."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parity.backends import Recorded, RefusedError
from parity.cases import Answer
from parity.cases.example import Example, ExampleInput, SideResult
from parity.compare import Mismatch
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.errors import NotRunError
from parity.explain.comparison import Comparison
from parity.models.pipeline import Pipeline
from parity.models.spelling import token_bytes
from parity.sequences import first_difference

_UNKNOWN_PIECE = "?"


def side_result(name: str, answer: Answer, pipeline: Pipeline | None) -> SideResult:
    pieces = spelled = None
    if answer.ids is not None and pipeline is not None:
        known = [pipeline.pieces.get(token) for token in answer.ids]
        pieces = [piece or _UNKNOWN_PIECE for piece in known]
        spelled = ["" if piece is None else token_bytes(piece, pipeline).hex() for piece in known]
    return SideResult(
        name,
        answer.ids,
        pieces,
        spelled,
        answer.text,
        answer.error,
        answer.mask,
        answer.message,
        answer.images,
    )


def make_example(
    probe: ExampleInput | None,
    sides: Sequence[SideResult],
    values: Mapping[str, Any] = {},
    origin: str | None = None,
    position: int | None = None,
) -> Example:
    if position is None and len(sides) == 2 and not any(side.error for side in sides):
        left, right = (side.text or "" if side.ids is None else side.ids for side in sides)
        position = None if left == right else first_difference(left, right)
    text = probe.input_text if probe else None
    return Example(probe, text, list(sides), position, dict(values), origin)


def example_of(
    comparison: Comparison, mismatch: Mismatch, origin: str | None = None, same_vocabulary: bool = True
) -> Example:
    ours = _pipeline(comparison.reference_pipeline)
    theirs = _pipeline(comparison.other.pipeline) or (ours if same_vocabulary else None)
    recorded = comparison.reference.digests if isinstance(comparison.reference, Recorded) else {}
    if ours and recorded and recorded.get("vocabulary") != ours.digests["vocabulary"]:
        ours = None  # A snapshot has only the digest of its vocabulary, and today's would misspell its IDs.
    names = [comparison.reference.name, comparison.other.name]
    if comparison.against_baseline:
        names = [f"baseline ({comparison.reference.kind})", f"now ({comparison.other.kind})"]
    elif comparison.before_saving is not None:
        names[1] += " (saved copy)"
    sides = [side_result(names[0], mismatch.expected, ours), side_result(names[1], mismatch.actual, theirs)]
    return make_example(mismatch.case, sides, origin=origin)


def _pipeline(read: Callable[[], Pipeline | None]) -> Pipeline | None:
    """Returns a side's pipeline, or None if its worker has died, so that the example is still shown."""
    try:
        return read()
    except (NotRunError, RefusedError):
        return None


def violation_example(
    inspected: InspectedModel, probe: ExampleInput | None, violation: Violation, origin: str | None = None
) -> Example:
    sides = [side_result(name, answer, inspected.pipeline) for name, answer in violation.sides.items()]
    return make_example(violation.case or probe, sides, violation.values, origin, violation.position)
