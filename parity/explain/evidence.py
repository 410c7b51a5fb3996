"""Evidence: all the cases of one suite and backend that differ for one cause.

Shrinking is put off until a witness is asked for, since many suites show the same cause.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import msgspec

from parity.backends import Side
from parity.cases import Chat, Encode
from parity.cases.types import case_key
from parity.compare import Mismatch
from parity.compare.invariants import Breach, Probe, Rule, Subject
from parity.explain.diagnose import diagnose
from parity.explain.finding import Severity, Witness
from parity.explain.scene import RESAVE, Diagnosis, Scene
from parity.explain.smallest import breach_diagnosis, smallest_breach, smallest_mismatch
from parity.explain.witness import make_witness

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
    baseline_settings: dict[str, Any] | None = None
    """For a change in metadata, what the changed settings were."""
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
    case = mismatch.case
    if isinstance(case, Chat) and scene.other.info.live_clock:
        case, facts = msgspec.structs.replace(case, date=""), scene.reference.facts()
        if facts is None or any("strftime_now" in each for each in facts.chat_templates.values()):
            return case
    answers = [
        each.error is not None or each.ids or each.text for each in (mismatch.expected, mismatch.actual)
    ]
    return case, answers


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
                cache(partial(smallest_mismatch, scene, first, diagnosis, origin)),
                (scene.reference, scene.other),
                own_data=own_data,
                places=places,
                is_change=scene.against_baseline and severity == "error",
                on_saved_copy=scene.before_saving is not None and diagnosis.cause in _OF_SAVING,
            )
        )
    return evidence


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
            breach_diagnosis(rule, members[0][2]),
            "error" if is_error else "warning",
            len(members),
            _digest((probe, breach.sides, breach.values) for probe, _, breach in members),
            cache(partial(smallest_breach, subject, rule, *members[0])),
            (subject.side,),
            rule.name,
            own_data,
            [place for _, place, _ in members if place and own_data],
        )
        for members in groups.values()
    ]


def metadata_evidence(
    diagnosis: Diagnosis, severity: Severity, values: Mapping[str, Any], count: int = 1
) -> Evidence:
    return Evidence(
        diagnosis, severity, count, _digest([values]), lambda: (diagnosis, make_witness(None, [], values))
    )
