"""Turns an input and its answers into a witness that reads without the tokenizer at hand."""

from collections.abc import Mapping, Sequence
from typing import Any

from parity.cases import Answer, Encode
from parity.compare.invariants import Probe
from parity.explain.finding import SideResult, Witness
from parity.models.pipeline import Pipeline
from parity.models.spelling import token_bytes
from parity.records.generation import first_difference

_UNKNOWN_PIECE = "?"


def side_result(name: str, answer: Answer, pipeline: Pipeline | None) -> SideResult:
    if answer.ids is None or pipeline is None:
        return SideResult(name, answer.ids, text=answer.text, error=answer.error)
    known = [pipeline.pieces.get(token) for token in answer.ids]
    spelled = ["" if piece is None else token_bytes(piece, pipeline).hex() for piece in known]
    return SideResult(name, answer.ids, [piece or _UNKNOWN_PIECE for piece in known], spelled, answer.text)


def make_witness(
    probe: Probe | None,
    sides: Sequence[SideResult],
    values: Mapping[str, Any] = {},
    origin: str | None = None,
) -> Witness:
    position = None
    if len(sides) == 2 and not any(side.error for side in sides):
        left, right = (side.text or "" if side.ids is None else side.ids for side in sides)
        position = None if left == right else first_difference(left, right)
    text = probe.text if isinstance(probe, Encode) else None
    return Witness(probe, text, list(sides), position, dict(values), origin)
