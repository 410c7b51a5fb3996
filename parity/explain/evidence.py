"""Evidence is all the cases of one suite and backend that differ for one cause.

Shrinking is put off until an example is asked for, since many suites show the same cause.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from parity.backends import Side
from parity.cases import Answer, Case, case_key
from parity.cases.contract import Contract
from parity.cases.example import Example, ExampleInput
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.changes.listing import Change
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.explain.behind import Probed, stable_answer, state_behind_mismatch, state_behind_violation
from parity.explain.comparison import Comparison
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.example import make_example
from parity.explain.smallest import (
    same_mismatch,
    same_violation,
    smallest_mismatch,
    smallest_violation,
    violation_diagnosis,
)
from parity.fingerprints import Fingerprints
from parity.rules import Rule
from parity.severity import Circumstances, Seen, Severity, severity_of
from parity.storage import digest

_CAUSED_BY_SAVING = (Cause.SAVE_CHANGES_BEHAVIOUR, Cause.UNLOADABLE_ACROSS_VERSIONS)

SAME_ANSWER, BASELINE_KEPT, ENGINE_AGREES = "same-answer", "baseline-kept", "engine-agrees"
ROW_FITS, ROWS_USABLE = "row-fits", "rows-usable"
_WITHOUT_A_JUDGE = (SAME_ANSWER, BASELINE_KEPT, ENGINE_AGREES, ROW_FITS, ROWS_USABLE)
"""These rules are applied by the run itself, and by no `Rule`."""

CHANGE = "change"
Identity = tuple[Severity, Cause, str]
"""Evidence with the same identity becomes one finding."""


@dataclass(frozen=True)
class Evidence:
    diagnosis: Diagnosis
    circumstances: Circumstances
    fingerprints: Fingerprints
    """Stands for every case in it, with both sides."""
    example: Callable[[], tuple[Diagnosis, Example]]
    """Shrinks the first case, and diagnoses what is left of it."""
    sides: tuple[Side, ...]
    rule: str
    """The public name of the rule that was broken."""
    places: list[str] = field(default_factory=list)
    """Where the first of its rows stand in the user's files."""
    baseline_settings: dict[str, Any] | None = None
    """For a change in settings, the values that the baseline had."""
    training: Contract | None = None
    """For a logged request, what training had."""
    on_saved_copy: bool = False
    is_change: bool = False
    """It is a change from the baseline. One edit shows in many ways, so those merge by their cause alone."""
    quotes_no_data: bool = False
    """It is about the user's data, but its example holds only places and our own words."""
    subject: str = ""
    """Tells apart changes that share a cause, so that each has a finding of its own."""
    changes: tuple[Change, ...] = ()
    """The changes from the baseline that are behind it. With any, its ID follows them and not its cases."""
    state: str = ""
    """A digest of what is behind its cases. With one, its ID follows that and not its fingerprints."""
    probed: tuple[Probed, ...] = ()
    """Our probes with their answers. With no `state`, its ID follows the edits between those answers."""
    example_for: Callable[[Case], Example | None] = lambda case: None
    """Runs another input, and gives its example if it shows the same."""

    @property
    def count(self) -> int:
        return self.fingerprints.count

    @property
    def is_violation(self) -> bool:
        """A `Rule` found it, and can judge its example again."""
        return self.rule not in _WITHOUT_A_JUDGE and len(self.sides) == 1

    @property
    def is_of_rows(self) -> bool:
        return self.own_data or self.rule in (ROW_FITS, ROWS_USABLE)

    @property
    def severity(self) -> Severity:
        return severity_of(self.circumstances)

    @property
    def is_undecided(self) -> bool:
        return self.circumstances.seen is Seen.UNDECIDED_CHANGE

    @property
    def own_data(self) -> bool:
        return self.circumstances.own_data

    @property
    def identity(self) -> Identity:
        if self.is_change and self.severity == "error":
            return self.severity, self.diagnosis.cause, f"{CHANGE}:{self.subject}" if self.subject else CHANGE
        return self.severity, self.diagnosis.cause, self.diagnosis.key

    def covering(self, state: str) -> "Evidence":
        """Returns the same evidence with an ID that also follows `state`."""
        return replace(self, state=digest([self.state or self.fingerprints.total, state]))

    def under(self, **facts: bool) -> "Evidence":
        """Returns the same evidence with more of its circumstances known."""
        return replace(self, circumstances=replace(self.circumstances, **facts))  # type: ignore[arg-type]


class _Diagnosed(NamedTuple):
    mismatch: Mismatch
    diagnosis: Diagnosis
    circumstances: Circumstances
    causes: int
    """How many causes this one mismatch shows."""


def _undated(comparison: Comparison, mismatch: Mismatch) -> Probed:
    """Leaves out a server's date, and the answers if they may hold it."""
    case = mismatch.case
    if comparison.other.info.live_clock and (undated := case.on_date("")):
        case, facts = undated, comparison.reference.facts()
        if facts is None or facts.prints_date:
            return Probed(case, Answer(), Answer())
    return Probed(case, mismatch.expected, mismatch.actual)


def mismatch_evidence(
    comparison: Comparison,
    mismatches: Sequence[Mismatch],
    own_data: bool = False,
    origins: Mapping[bytes, str] = {},
) -> list[Evidence]:
    """Diagnoses each mismatch, and sorts them by cause. `origins` has each case's place, by `case_key`."""
    by_cause: defaultdict[Identity, list[_Diagnosed]] = defaultdict(list)
    for mismatch in mismatches:
        diagnoses = diagnose(comparison, mismatch)
        for diagnosis in diagnoses:
            facts = Circumstances(
                Seen.CHANGE if comparison.against_baseline else Seen.MISMATCH,
                own_data,
                chosen=not diagnosis.concerns_other_readers,
                by_design=diagnosis.by_design,
                known_fault=diagnosis.known_fault,
                reference_refuses=mismatch.expected.error is not None and not mismatch.actual.fatal,
            )
            by_cause[severity_of(facts), *diagnosis.identity].append(
                _Diagnosed(mismatch, diagnosis, facts, len(diagnoses))
            )
    return [_evidence_of(comparison, members, origins) for members in by_cause.values()]


def _evidence_of(comparison: Comparison, members: list[_Diagnosed], origins: Mapping[bytes, str]) -> Evidence:
    # The first case that shows this cause alone, and proves it if any does. Text reads best.
    shown = min(
        members,
        key=lambda each: (each.diagnosis.proof is None, each.causes, each.mismatch.case.input_text is None),
    )
    keys = [case_key(each.mismatch.case) for each in members]
    probed = [_undated(comparison, each.mismatch) for each in members]
    origin = origins.get(case_key(shown.mismatch.case))
    evidence = Evidence(
        comparison.named(shown.diagnosis),
        shown.circumstances,
        Fingerprints.of_all((case, *map(stable_answer, answers)) for case, *answers in probed),
        cache(partial(smallest_mismatch, comparison, shown.mismatch, shown.diagnosis, origin)),
        (comparison.reference, comparison.other),
        BASELINE_KEPT if comparison.against_baseline else SAME_ANSWER,
        places=[origins[key] for key in keys if key in origins],
        is_change=comparison.against_baseline,
        on_saved_copy=comparison.before_saving is not None and shown.diagnosis.cause in _CAUSED_BY_SAVING,
        example_for=partial(same_mismatch, comparison, shown.mismatch, shown.diagnosis),
    )
    if evidence.own_data or evidence.is_change:
        return evidence
    on_the_folder = comparison if evidence.on_saved_copy else comparison.before_saving or comparison
    state = state_behind_mismatch(on_the_folder, shown.diagnosis)
    return replace(evidence, state=state, probed=tuple(probed))


def violation_evidence(
    inspected: InspectedModel,
    rule: Rule,
    inputs: Iterable[tuple[ExampleInput | None, str | None]],
    own_data: bool = False,
) -> list[Evidence]:
    """Has a rule judge the inputs, each given with its place. Each `key` becomes one piece of evidence."""
    by_key: defaultdict[str, list[Evidence]] = defaultdict(list)
    inputs = list(inputs)
    inspected.side.answer([case for judged, _ in inputs for case in rule.asks(inspected, judged)])
    for judged, place in inputs:
        for violation in rule.violations(inspected, judged):
            by_key[violation.key].append(
                evidence_of_violation(inspected, rule, judged, violation, place, own_data)
            )
    return [
        replace(
            members[0],
            fingerprints=sum((each.fingerprints for each in members), Fingerprints()),
            places=[place for each in members for place in each.places],
            probed=tuple(probed for each in members for probed in each.probed),
        )
        for members in by_key.values()
    ]


def evidence_of_violation(
    inspected: InspectedModel,
    rule: Rule,
    judged: ExampleInput | None,
    violation: Violation,
    place: str | None,
    own_data: bool,
) -> Evidence:
    """The rule is asked again only to shrink the example."""
    case = violation.case or judged
    evidence = Evidence(
        violation_diagnosis(rule, violation),
        Circumstances(
            violation.seen or rule.seen,
            own_data,
            chosen=not rule.concerns_other_readers,
            incidental=violation.incidental,
        ),
        Fingerprints.of((case, violation.sides, violation.values)),
        cache(partial(smallest_violation, inspected, rule, case, place, violation)),
        (inspected.side,),
        rule.name,
        [place] if place and own_data else [],
        example_for=partial(same_violation, inspected, rule, violation),
    )
    if own_data:
        return evidence
    if case is None:
        return replace(evidence, state=evidence.fingerprints.total)
    state = state_behind_violation(inspected.side, case, evidence.diagnosis.stage)
    expected, *_, actual = *violation.sides.values(), *[Answer()] * (2 - len(violation.sides))
    return replace(evidence, state=state, probed=(Probed(case, expected, actual),))


def metadata_evidence(
    diagnosis: Diagnosis,
    circumstances: Circumstances,
    values: Mapping[str, Any],
    rule: str,
    origin: str | None = None,
) -> Evidence:
    """Returns evidence that has values to show, and no input to shrink."""
    example = make_example(None, [], values, origin)
    return Evidence(diagnosis, circumstances, Fingerprints.of(values), lambda: (diagnosis, example), (), rule)
