"""Evidence: all the cases of one suite and backend that differ for one cause.

Shrinking is put off until a witness is asked for, since many suites show the same cause.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import msgspec

from parity.backends import NotRunError, RefusedError, Side
from parity.cases import Chat, Encode
from parity.cases.types import case_key
from parity.compare import Mismatch
from parity.compare.invariants import Breach, Probe, Rule, Subject
from parity.explain.diagnose import diagnose
from parity.explain.finding import Severity, Witness
from parity.explain.scene import RESAVE, Diagnosis, Scene
from parity.explain.shrink import shrink
from parity.explain.witness import make_witness, side_result
from parity.models.pipeline import Pipeline

_OF_SAVING = ("save-changes-behaviour", "unloadable-across-versions")


@dataclass(frozen=True)
class Evidence:
    diagnosis: Diagnosis
    severity: Severity
    count: int
    digest: str
    """Of every case in it, and of the answers."""
    witness: Callable[[], tuple[Diagnosis, Witness]]
    """Shrinks, and diagnoses what is left."""
    sides: tuple[Side, ...] = ()
    rule: str | None = None
    own_data: bool = False
    """The witness comes from the user's text."""
    places: list[str] = field(default_factory=list)
    setting: str | None = None
    """For a change in metadata, its name in `compare.changes.settings`."""
    on_saved_copy: bool = False
    is_change: bool = False
    """From the baseline. One edit shows in many ways, so changes are told apart by their cause alone."""

    @property
    def identity(self) -> tuple[str, ...]:
        return self.severity, self.diagnosis.cause, "change" if self.is_change else self.diagnosis.key


def _digest(items: Iterable[object]) -> str:
    lines = sorted(msgspec.json.encode(item, order="deterministic") for item in items)
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def _severity(scene: Scene, mismatch: Mismatch, diagnosis: Diagnosis, own_data: bool) -> Severity:
    if scene.against_baseline:
        return "warning" if diagnosis.key == RESAVE else "error"
    if diagnosis.known_fault:
        return "warning"
    reference_refuses = mismatch.expected.error is not None and not mismatch.actual.fatal
    return "warning" if not own_data and (diagnosis.by_design or reference_refuses) else "error"


def _stable(scene: Scene, mismatch: Mismatch) -> object:
    """Without what changes from run to run: a server's date, and the wording of an error."""
    if isinstance(mismatch.case, Chat) and scene.other.info.live_clock:
        return msgspec.structs.replace(mismatch.case, date="")
    answers = [
        each.error is not None or each.ids or each.text for each in (mismatch.expected, mismatch.actual)
    ]
    return mismatch.case, answers


def mismatch_evidence(
    scene: Scene, mismatches: Sequence[Mismatch], own_data: bool = False, origins: Mapping[bytes, str] = {}
) -> list[Evidence]:
    groups: defaultdict[tuple[Severity, str, str], list[tuple[int, Mismatch, Diagnosis]]] = defaultdict(list)
    for mismatch in mismatches:
        diagnoses = diagnose(scene, mismatch)
        for diagnosis in diagnoses:
            severity = _severity(scene, mismatch, diagnosis, own_data)
            groups[severity, *diagnosis.identity].append((len(diagnoses), mismatch, diagnosis))
    evidence = []
    for (severity, *_), members in groups.items():
        # The first case that shows this cause alone, and proves it if any does. Text reads best.
        _, first, diagnosis = min(
            members, key=lambda each: (each[2].proof is None, each[0], not isinstance(each[1].case, Encode))
        )
        places = [origins[key] for _, each, _ in members if (key := case_key(each.case)) in origins]
        origin = origins.get(case_key(first.case))
        evidence.append(
            Evidence(
                diagnosis,
                severity,
                len(members),
                _digest(_stable(scene, mismatch) for _, mismatch, _ in members),
                cache(partial(_mismatch_witness, scene, first, diagnosis, origin)),
                (scene.reference, scene.other),
                own_data=own_data,
                places=places,
                is_change=scene.against_baseline and severity == "error",
                on_saved_copy=scene.before_saving is not None and diagnosis.cause in _OF_SAVING,
            )
        )
    return evidence


def _mismatch_witness(
    scene: Scene, mismatch: Mismatch, diagnosis: Diagnosis, origin: str | None
) -> tuple[Diagnosis, Witness]:
    def shows(case: Any) -> bool:
        nonlocal mismatch, diagnosis
        try:
            smaller = scene.pair.differs(case) if scene.pair.can(case) else None
            if smaller is None or _refusals(smaller) != _refusals(mismatch):
                return False
            same = [each for each in diagnose(scene, smaller) if each.identity == diagnosis.identity]
        except NotRunError:
            return False
        if not same or (diagnosis.proof and not same[0].proof):
            return False
        mismatch, diagnosis = smaller, same[0]
        return True

    # Each try of a fatal case would cost two workers, and dropout seldom shows on a short text.
    if not mismatch.actual.fatal and diagnosis.key != "dropout":
        shrink(mismatch.case, shows)
    return diagnosis, witness_of(scene, mismatch, origin, diagnosis.cause != "wrong-tokenizer-served")


def _refusals(mismatch: Mismatch) -> tuple[bool, bool]:
    return mismatch.expected.error is None, mismatch.actual.error is None


def witness_of(
    scene: Scene, mismatch: Mismatch, origin: str | None = None, same_vocabulary: bool = True
) -> Witness:
    ours = _pipeline(scene.reference_pipeline)
    theirs = _pipeline(scene.other.pipeline) or (ours if same_vocabulary else None)
    names = [scene.reference.name, scene.other.name]
    if scene.against_baseline:
        names = [
            f"{when} ({side.kind})" for when, side in (("baseline", scene.reference), ("now", scene.other))
        ]
    elif scene.before_saving is not None:
        names[1] += " (saved copy)"
    sides = [side_result(names[0], mismatch.expected, ours), side_result(names[1], mismatch.actual, theirs)]
    return make_witness(mismatch.case, sides, origin=origin)


def _pipeline(read: Callable[[], Pipeline | None]) -> Pipeline | None:
    """A witness is still worth showing, without pieces, when its worker has since died."""
    try:
        return read()
    except (NotRunError, RefusedError):
        return None


def _breach_diagnosis(rule: Rule, breach: Breach) -> Diagnosis:
    key = f"{rule.name}:{breach.key}"
    return Diagnosis(breach.cause or rule.cause, breach.summary, rule.stage, breach.proof, key, rule.fix)


def breach_witness(
    subject: Subject, probe: Probe | None, breach: Breach, origin: str | None = None
) -> Witness:
    sides = [side_result(name, answer, subject.pipeline) for name, answer in breach.sides.items()]
    return make_witness(probe, sides, breach.values, origin)


def breach_evidence(
    subject: Subject, rule: Rule, probes: Iterable[tuple[Probe | None, str | None]], own_data: bool = False
) -> list[Evidence]:
    """Judges the probes, each given with its place."""
    groups: defaultdict[str, list[tuple[Probe | None, str | None, Breach]]] = defaultdict(list)
    for probe, place in probes:
        for breach in rule.judge(subject, probe):
            groups[breach.key].append((probe, place, breach))
    is_error = rule.weight == "error" or (rule.weight == "loses-content" and own_data)
    return [
        Evidence(
            _breach_diagnosis(rule, members[0][2]),
            "error" if is_error else "warning",
            len(members),
            _digest((probe, breach.sides, breach.values) for probe, _, breach in members),
            cache(partial(_shrunk_breach, subject, rule, *members[0])),
            (subject.side,),
            rule.name,
            own_data,
            [place for _, place, _ in members if place and own_data],
        )
        for members in groups.values()
    ]


def _shrunk_breach(
    subject: Subject, rule: Rule, probe: Probe | None, place: str | None, breach: Breach
) -> tuple[Diagnosis, Witness]:
    original = breach

    def shows(smaller: Any) -> bool:
        nonlocal breach
        try:
            same = [
                each
                for each in rule.judge(subject, smaller)
                if each.key == breach.key and (each.proof or not breach.proof)
            ]
        except (NotRunError, RefusedError):
            return False
        breach = same[0] if same else breach
        return bool(same)

    if probe is not None:
        probe = shrink(probe, shows)
    # Counts in the summary are those of the user's own row.
    diagnosis = replace(_breach_diagnosis(rule, breach), summary=original.summary)
    return diagnosis, breach_witness(subject, probe, breach, place)


def metadata_evidence(
    diagnosis: Diagnosis, severity: Severity, values: Mapping[str, Any], count: int = 1
) -> Evidence:
    return Evidence(
        diagnosis, severity, count, _digest([values]), lambda: (diagnosis, make_witness(None, [], values))
    )
