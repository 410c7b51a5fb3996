"""Evidence is all the cases of one suite and backend that differ for one cause.

Shrinking is put off until a witness is asked for, since many suites show the same cause.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from parity.backends import Side
from parity.cases import Answer, case_key
from parity.cases.operations.padded_chat import as_digested
from parity.cases.suites import EDITION
from parity.cases.witness import Witness
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.changes.listing import Change
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.explain.comparison import Comparison
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.smallest import smallest_mismatch, smallest_violation, violation_diagnosis
from parity.explain.witness import make_witness
from parity.rules import Probe, Rule
from parity.severity import Circumstances, Seen, Severity, severity_of

_CAUSED_BY_SAVING = (Cause.SAVE_CHANGES_BEHAVIOUR, Cause.UNLOADABLE_ACROSS_VERSIONS)

CHANGE = "change"
Identity = tuple[Severity, Cause, str]
"""Evidence with the same identity becomes one finding."""


class IdPart(NamedTuple):
    """What a piece of evidence adds to its finding's ID."""

    identity: Identity
    digest: str
    """It is empty where another piece of evidence adds the digest for both."""
    was_hidden: bool = False
    """That edition's finding did not show this evidence, so a waiver of that finding does not cover it."""


@dataclass(frozen=True)
class Evidence:
    diagnosis: Diagnosis
    circumstances: Circumstances
    count: int
    digest: str
    """The digest of every case in it, and of the answers."""
    witness: Callable[[], tuple[Diagnosis, Witness]]
    """Shrinks the first case, and diagnoses what is left of it."""
    sides: tuple[Side, ...] = ()
    rule: str | None = None
    places: list[str] = field(default_factory=list)
    """Where the first of its rows stand in the user's files."""
    baseline_settings: dict[str, Any] | None = None
    """For a change in settings, the values that the baseline had."""
    on_saved_copy: bool = False
    is_change: bool = False
    """It is a change from the baseline. One edit shows in many ways, so those merge by their cause alone."""
    quotes_no_data: bool = False
    """It is about the user's data, but its witness holds only places and our own words."""
    subject: str = ""
    """Tells apart changes that share a cause, so that each has a finding of its own."""
    changes: tuple[Change, ...] = ()
    """The changes from the baseline that are behind it. With any, its ID follows them and not its cases."""
    earlier: Mapping[int, IdPart | None] = field(default_factory=dict)
    """What it added to an ID in each earlier edition, where that differs. None means that it was not seen."""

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

    def id_part(self, edition: int = EDITION) -> IdPart | None:
        return self.earlier.get(edition, IdPart(self.identity, self.digest))

    def with_digests(self, change: Callable[[str], str]) -> "Evidence":
        """Returns the same evidence with its digest changed alike in every edition."""
        earlier = {
            edition: part and part._replace(digest=part.digest and change(part.digest))
            for edition, part in self.earlier.items()
        }
        return replace(self, digest=change(self.digest), earlier=earlier)

    def covering(self, state: str) -> "Evidence":
        """Returns the same evidence with an ID that also follows `state`. Its earlier IDs stay."""
        earlier = {edition: self.id_part(edition) for edition in range(1, EDITION)}
        return replace(self, digest=digest_of_all([(self.digest, state)]), earlier=earlier)

    def under(self, **facts: bool) -> "Evidence":
        """Returns the same evidence with more of its circumstances known."""
        return replace(self, circumstances=replace(self.circumstances, **facts))  # type: ignore[arg-type]


def digest_of_all(items: Iterable[object]) -> str:
    """Returns a digest that does not depend on the order of the items."""
    lines = sorted(msgspec.json.encode(item, order="deterministic") for item in items)
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


class _Diagnosed(NamedTuple):
    mismatch: Mismatch
    diagnosis: Diagnosis
    circumstances: Circumstances
    causes: int
    """How many causes this one mismatch shows."""


def _circumstances(
    comparison: Comparison, mismatch: Mismatch, diagnosis: Diagnosis, own_data: bool
) -> Circumstances:
    return Circumstances(
        Seen.CHANGE if comparison.against_baseline else Seen.MISMATCH,
        own_data,
        chosen=not diagnosis.concerns_other_readers,
        by_design=diagnosis.by_design,
        known_fault=diagnosis.known_fault,
        reference_refuses=mismatch.expected.error is not None and not mismatch.actual.fatal,
    )


def _stable_answer(answer: Answer) -> object:
    stable = answer.error is not None or answer.ids or answer.text
    return stable if answer.mask is None and answer.message is None else (stable, answer.mask, answer.message)


def _stable(comparison: Comparison, mismatch: Mismatch) -> object:
    """Leaves out what changes from run to run: a server's date, and the wording of an error."""
    case = as_digested(mismatch.case)
    if comparison.other.info.live_clock and (undated := case.on_date("")):
        case, facts = undated, comparison.reference.facts()
        if facts is None or facts.prints_date:
            return case
    return case, [_stable_answer(mismatch.expected), _stable_answer(mismatch.actual)]


def mismatch_evidence(
    comparison: Comparison,
    mismatches: Sequence[Mismatch],
    own_data: bool = False,
    origins: Mapping[bytes, str] = {},
    editions: Mapping[bytes, int] = {},
) -> list[Evidence]:
    """Diagnoses each mismatch, and sorts them by cause. `origins` and `editions` are those of a `Suite`."""
    by_cause: defaultdict[Identity, list[_Diagnosed]] = defaultdict(list)
    for mismatch in mismatches:
        diagnoses = diagnose(comparison, mismatch)
        for diagnosis in diagnoses:
            facts = _circumstances(comparison, mismatch, diagnosis, own_data)
            by_cause[severity_of(facts), *diagnosis.identity].append(
                _Diagnosed(mismatch, diagnosis, facts, len(diagnoses))
            )
    return [_evidence_of(comparison, members, origins, editions) for members in by_cause.values()]


def _evidence_of(
    comparison: Comparison,
    members: list[_Diagnosed],
    origins: Mapping[bytes, str],
    editions: Mapping[bytes, int],
) -> Evidence:
    # The first case that shows this cause alone, and proves it if any does. Text reads best.
    shown = min(
        members,
        key=lambda each: (each.diagnosis.proof is None, each.causes, each.mismatch.case.input_text is None),
    )
    stable = [(case_key(each.mismatch.case), _stable(comparison, each.mismatch)) for each in members]
    origin = origins.get(case_key(shown.mismatch.case))
    evidence = Evidence(
        comparison.named(shown.diagnosis),
        shown.circumstances,
        len(members),
        digest_of_all(each for _, each in stable),
        cache(partial(smallest_mismatch, comparison, shown.mismatch, shown.diagnosis, origin)),
        (comparison.reference, comparison.other),
        places=[origins[key] for key, _ in stable if key in origins],
        is_change=comparison.against_baseline,
        on_saved_copy=comparison.before_saving is not None and shown.diagnosis.cause in _CAUSED_BY_SAVING,
    )
    earlier = {}
    for edition in range(1, EDITION):
        asked_then = [
            each
            for member, (key, each) in zip(members, stable, strict=True)
            if editions.get(key, member.mismatch.case.edition) <= edition
        ]
        if len(asked_then) < len(stable):
            earlier[edition] = IdPart(evidence.identity, digest_of_all(asked_then)) if asked_then else None
    if (cause := shown.diagnosis.first_cause) and (part := earlier.get(1, evidence.id_part())):
        earlier[1] = part._replace(identity=(part.identity[0], cause, part.identity[2]))
    return replace(evidence, earlier=earlier)


def violation_evidence(
    inspected: InspectedModel,
    rule: Rule,
    probes: Iterable[tuple[Probe | None, str | None]],
    own_data: bool = False,
) -> list[Evidence]:
    """Holds the probes, each given with its place, to a rule."""
    by_key: defaultdict[str, list[tuple[Probe | None, str | None, Violation]]] = defaultdict(list)
    probes = list(probes)
    inspected.side.answer([case for probe, _ in probes for case in rule.asks(inspected, probe)])
    for probe, place in probes:
        for violation in rule.violations(inspected, probe):
            by_key[violation.key].append((probe, place, violation))
    return [
        Evidence(
            violation_diagnosis(rule, members[0][2]),
            Circumstances(
                rule.seen,
                own_data,
                chosen=not rule.concerns_other_readers,
                incidental=members[0][2].incidental,
            ),
            len(members),
            digest_of_all(
                (as_digested(probe), violation.sides, violation.values) for probe, _, violation in members
            ),
            cache(partial(smallest_violation, inspected, rule, *members[0])),
            (inspected.side,),
            rule.name,
            [place for _, place, _ in members if place and own_data],
        )
        for members in by_key.values()
    ]


def metadata_evidence(
    diagnosis: Diagnosis,
    circumstances: Circumstances,
    values: Mapping[str, Any],
    count: int = 1,
    origin: str | None = None,
) -> Evidence:
    """Returns evidence that has values to show, and no input to shrink."""
    witness = make_witness(None, [], values, origin)
    return Evidence(diagnosis, circumstances, count, digest_of_all([values]), lambda: (diagnosis, witness))
