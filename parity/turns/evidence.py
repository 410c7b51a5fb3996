"""Turns the faults of played turns into evidence, one piece for each kind."""

from collections.abc import Iterable
from typing import NamedTuple

from parity.backends import Side
from parity.cases.played_turn import PlayedTurn
from parity.cases.witness import Witness
from parity.explain import Evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import make_witness, side_result
from parity.fingerprints import Fingerprints
from parity.models.pipeline import Pipeline
from parity.severity import Circumstances, Seen, severity_of
from parity.turns.faults import KINDS, Fault

RULE = "turns"
"""The name under which a repro file stores a turn's fault, as `turns:KIND`."""


class FaultyTurn(NamedTuple):
    turn: PlayedTurn
    fault: Fault
    place: str | None
    """Where it stands in the user's chats. Our own probes have none."""

    @property
    def circumstances(self) -> Circumstances:
        kind = KINDS[self.fault.kind]
        is_chosen = self.turn.is_likely and (self.fault.by_parser or kind.seen is not Seen.LOST_ANSWER)
        return Circumstances(kind.seen, self.place is not None, is_chosen, known_fault=kind.known_fault)


def turn_evidence(found: Iterable[FaultyTurn], side: Side, pipeline: Pipeline | None) -> list[Evidence]:
    by_kind: dict[tuple[str, str], list[FaultyTurn]] = {}
    for each in found:
        by_kind.setdefault((each.fault.kind, severity_of(each.circumstances)), []).append(each)
    return [_evidence(members, side, pipeline) for members in by_kind.values()]


def _evidence(members: list[FaultyTurn], side: Side, pipeline: Pipeline | None) -> Evidence:
    shown = min(members, key=lambda each: (not each.circumstances.chosen, each.fault.proof is None))
    fault, kind = shown.fault, KINDS[shown.fault.kind]
    key = f"{RULE}:{fault.kind}"
    diagnosis = Diagnosis(
        kind.cause, kind.summary + fault.detail, kind.stage, fault.proof, key, kind.fix, kind.known_fault
    )
    witness = turn_witness(shown.turn, fault, pipeline, shown.place)
    turns = {Fingerprints.of((each.turn, each.fault.values.get("lost"))) for each in members}
    return Evidence(
        diagnosis,
        shown.circumstances,
        sum(turns, Fingerprints()),
        lambda: (diagnosis, witness),
        (side,),
        RULE,
        list(dict.fromkeys(each.place for each in members if each.place)),
    )


def turn_witness(
    turn: PlayedTurn, fault: Fault | None, pipeline: Pipeline | None, place: str | None = None
) -> Witness:
    if fault is None:
        return make_witness(turn, [])
    sides = [side_result(name, answer, pipeline) for name, answer in fault.sides.items()]
    return make_witness(turn, sides, fault.values, place)
