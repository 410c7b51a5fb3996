"""From piles to evidence. Only each pile's first row is diagnosed, and it speaks for the pile."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec

from parity.cases.table_probe import TableProbe
from parity.cases.types import case_key
from parity.compare import Mismatch
from parity.compare.invariants import RULES, Subject, tables
from parity.explain import Evidence, Scene, breach_evidence, mismatch_evidence
from parity.explain.scene import Diagnosis
from parity.explain.witness import make_witness, witness_of
from parity.run.audits import refused_evidence
from parity.scan import lengths, screens
from parity.scan.tally import MOST_KINDS, OTHER_KINDS, Example, Pile, Piles, Tally

_RULES = {
    screens.SPECIAL_TEXT: ["no-special-text"],
    screens.LOST_BYTES: ["bytes-kept"],
    screens.CHAT_SHAPES: ["content-kept", "prompt-is-prefix"],
}
_UNDIAGNOSED = Diagnosis(
    "unknown",
    f"these rows differ too, and were only counted: a scan diagnoses the first {MOST_KINDS:,} kinds",
    "encode",
    key="undiagnosed",
    fix="Mend the other findings, and scan again.",
)
_ONLY_IN_A_BATCH = Diagnosis(
    "implementation-gap",
    "the backend differed on this input during the scan, and agrees when it is asked again",
    "encode",
    key="flaky",
    fix="Switch off its caches and any dropout.",
)


def _summed(found: Iterable[tuple[Evidence, Pile]]) -> list[Evidence]:
    """One for each cause, with the counts and the first places of all its piles."""
    causes: dict[tuple[str, ...], list[tuple[Evidence, Pile]]] = {}
    for evidence, pile in found:
        causes.setdefault(evidence.identity, []).append((evidence, pile))
    summed = []
    for members in causes.values():
        total = msgspec.structs.replace(members[0][1])
        for _, pile in members[1:]:
            total.add(pile)
        shown = min((each for each, _ in members), key=lambda each: each.diagnosis.proof is None)
        places = [place for _, place in total.places]
        summed.append(replace(shown, count=total.count, digest=total.digest.hex(), places=places))
    return summed


def _first_place(pile: Pile) -> str:
    return pile.places[0][1]


def difference_evidence(scene: Scene, piles: Piles) -> list[Evidence]:
    return _summed(
        (each, pile) for kind, pile in piles.kinds.items() for each in _diagnosed(scene, kind, pile)
    )


def _diagnosed(scene: Scene, kind: str, pile: Pile) -> list[Evidence]:
    case, place = pile.example.case, _first_place(pile)
    assert case is not None
    seen = Mismatch(case, *pile.example.answers)
    # Asked again, since a tally has no rendered prompts.
    if kind != OTHER_KINDS and (mismatch := seen if seen.actual.fatal else scene.pair.differs(case)):
        return mismatch_evidence(scene, [mismatch], True, {case_key(mismatch.case): place})
    return [as_seen(scene, pile, _UNDIAGNOSED if kind == OTHER_KINDS else _ONLY_IN_A_BATCH)]


def as_seen(scene: Scene, pile: Pile, diagnosis: Diagnosis) -> Evidence:
    """Asks no backend anything."""
    assert pile.example.case is not None
    witness = witness_of(scene, Mismatch(pile.example.case, *pile.example.answers), _first_place(pile))
    sides = (scene.reference, scene.other)
    return Evidence(diagnosis, "error", 1, "", lambda: (diagnosis, witness), sides, own_data=True)


def undiagnosed_evidence(scene: Scene, piles: Piles) -> list[Evidence]:
    """For a backend that can no longer be asked."""
    summary = "the backend differs on these rows, and stopped before they could be diagnosed"
    diagnosis = replace(_UNDIAGNOSED, summary=summary, key="stopped", fix="Scan again.")
    return _summed((as_seen(scene, pile, diagnosis), pile) for pile in piles.kinds.values())


def content_evidence(subject: Subject, tally: Tally) -> list[Evidence]:
    return _summed(
        (each, pile)
        for topic, rules in _RULES.items()
        for kind, pile in tally.audit(topic).kinds.items()
        if (topic, kind) != (screens.CHAT_SHAPES, OTHER_KINDS)  # These have nothing in common.
        for rule in rules
        for each in breach_evidence(subject, RULES[rule], [(pile.example.case, _first_place(pile))], True)
    )


def refusal_evidence(tally: Tally) -> Iterator[Evidence]:
    for pile in tally.audit(screens.REFUSED).kinds.values():
        errors = {_first_place(pile): pile.example.answers[0].error}
        yield from _summed([(refused_evidence(errors, pile.count), pile)])


def as_errors(found: Iterable[Evidence]) -> list[Evidence]:
    return [replace(each, severity="error") for each in found]


def opening_evidence(
    subject: Subject, tally: Tally, probe_of: Callable[[list[str], str | None], TableProbe]
) -> list[Evidence]:
    def probe(example: Example) -> TableProbe:
        return probe_of(example.records, getattr(example.case, "text", None))

    broken = _summed(
        (each, pile)
        for pile in tally.audit(screens.OPENINGS).kinds.values()
        for each in breach_evidence(subject, tables.ROUTE, [(probe(pile.example), _first_place(pile))], True)
    )
    return as_errors(broken)


def table_length_evidence(
    subject: Subject, tally: Tally, probe_of: Callable[[list[str], str | None], TableProbe]
) -> list[Evidence]:
    found = []
    for pile in tally.audit(lengths.TOO_LONG).kinds.values():
        records = pile.example.records or [getattr(pile.example.case, "text", "")]
        probes = [(probe_of(records, None), _first_place(pile))]
        for each in breach_evidence(subject, tables.FITS, probes, True):
            found.append((_with_length(each, pile.example.tokens) if pile.example.records else each, pile))
    return _summed(found)


def _with_length(evidence: Evidence, tokens: int) -> Evidence:
    """The probe holds only the start of a group, and the summary is to give the length of all of it."""
    summary = re.sub(r"^a group takes \d+", f"a group takes {tokens}", evidence.diagnosis.summary)
    diagnosis = replace(evidence.diagnosis, summary=summary)
    return replace(evidence, diagnosis=diagnosis, witness=lambda: (diagnosis, evidence.witness()[1]))


def text_length_evidence(tally: Tally, noun: str, context: int) -> Iterator[Evidence]:
    for pile in tally.audit(lengths.TOO_LONG).kinds.values():
        summary = f"a {noun} takes {pile.example.tokens} tokens, and the context is {context}"
        fix = f"Raise --context, or split the {noun}. Nothing is truncated."
        diagnosis = Diagnosis("input-handling", summary, "length", key="too-long", fix=fix)
        witness = make_witness(None, [], {"tokens": pile.example.tokens, "room": context}, _first_place(pile))
        found = Evidence(diagnosis, "error", 1, "", lambda shown=(diagnosis, witness): shown)  # type: ignore[misc]
        yield from _summed([(found, pile)])
