"""Merges the evidence of a model's cells into findings, one for each cause, and gives each its ID."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from parity.backends import kind_of
from parity.cases.suites import BUILT_IN
from parity.cases.suites.apis import APIS
from parity.causes import Cause
from parity.explain import Evidence
from parity.explain.evidence import CHANGE, Identity
from parity.fingerprints import MOST_LISTED, Fingerprints
from parity.gate import Policy
from parity.memo import once
from parity.report.finding import Finding
from parity.run.outcome import Outcome
from parity.run.plan import CellKey
from parity.severity import Concern, concern_of
from parity.storage import digest

_ID_LENGTH = 12
Member = tuple[CellKey, Evidence]


@dataclass(frozen=True)
class MergedEvidence:
    """All the evidence of one finding, each piece with the cell that it came from."""

    members: list[Member]

    @property
    def _evidence(self) -> list[Evidence]:
        return [each for _, each in self.members]

    @property
    def name(self) -> str:
        shown = self._named()
        _, cause, key = shown.identity
        detail = key.removeprefix(CHANGE if shown.is_change else shown.rule).removeprefix(":")
        rows = " in your rows" if self._rows() else ""
        return f"{shown.rule}: {cause}{detail and f' ({detail})'}{rows}"

    @property
    def id(self) -> str:
        if changes := {("", each.part, each.digest) for of in self._evidence for each in of.changes}:
            return digest([self.shown.identity[1:], sorted(changes)])[:_ID_LENGTH]
        totals = {backend: each.total for backend, each in self._differences().items()}
        return digest([self._subject(), totals])[:_ID_LENGTH]

    @property
    def fingerprints(self) -> list[str]:
        """One for each difference, or none if they are too many. A change is covered only as a whole."""
        by_backend = self._differences()
        listed = [(backend, each) for backend, found in by_backend.items() for each in found.listed]
        is_whole = len(listed) == sum(each.count for each in by_backend.values()) <= MOST_LISTED
        if self.shown.is_change or self.shown.changes or not is_whole:
            return []
        return sorted(digest([self._subject(), *each])[:_ID_LENGTH] for each in listed)

    def _named(self) -> Evidence:
        return next((each for _, each in self._rows()), self.shown)

    def _subject(self) -> object:
        return self._named().rule, *self._named().identity[1:]

    def _rows(self) -> list[Member]:
        return [(cell, each) for cell, each in self.members if each.is_of_rows and not each.is_change]

    @once
    def _differences(self) -> dict[str, Fingerprints]:
        """By the kind of backend, since an interpreter's path and a server's port are no part of them."""
        rows, by_backend = self._rows(), dict[str, list[Member]]()
        for member in rows or self.members:
            (_, backend), evidence = member
            is_the_models = evidence.is_violation and evidence.state
            by_backend.setdefault("" if is_the_models else kind_of(backend), []).append(member)
        return {
            backend: sum((each.fingerprints for _, each in members), Fingerprints())
            if rows
            else _on_probes(members)
            for backend, members in by_backend.items()
        }

    @property
    def shown(self) -> Evidence:
        """The piece whose example stands for all: a proven one if any is, and one of our probes if any is."""
        return min(self._evidence, key=_order_of_showing)

    def finding(self, model: str, policy: Policy) -> Finding:
        """Shrinks the example, which asks the backends, and applies the policy."""
        shown, evidence = self.shown, self._evidence
        diagnosis, example = shown.example()
        severity = shown.under(promoted=policy.promotes(diagnosis.cause) and not shown.is_undecided).severity
        # A warning concerns the user as closely as the closest of its evidence does.
        concerns = min(map(_concern_of, self.members), key=get_args(Concern).index)
        backends = [side.name for each in evidence for side in each.sides[-1:]]
        return Finding(
            id=self.id,
            rule=shown.rule,
            name=self.name,
            key=self._named().identity[2],
            fingerprints=self.fingerprints,
            model=model,
            severity=severity,
            promoted=severity != shown.severity,
            cause=diagnosis.cause.value,
            proven=diagnosis.proof is not None,
            proof=diagnosis.proof,
            stage=diagnosis.stage,
            summary=diagnosis.summary,
            fix=diagnosis.fix or diagnosis.cause.fix,
            fixed_by_flags=diagnosis.fixed_by_flags,
            backends=list(dict.fromkeys(backends or (backend for (_, backend), _ in self.members))),
            suites=list(dict.fromkeys(suite for (suite, _), _ in self.members)),
            cases=sum(each.count for each in evidence),
            witness=example,
            known_fault=diagnosis.known_fault,
            changed=list(dict.fromkeys(change.part for each in evidence for change in each.changes)),
            undecided=shown.is_undecided,
            concerns=concerns,
            ignored=severity == "warning" and diagnosis.cause in policy.ignore and not shown.is_undecided,
            waiver=policy.waiver_in_force([self.id], self.fingerprints),
        )


def _concern_of(member: Member) -> Concern:
    (suite, _), evidence = member
    needs_a_flag = suite == APIS or evidence.diagnosis.cause is Cause.OUTPUT_PARSER
    return concern_of(evidence.circumstances, evidence.is_of_rows or needs_a_flag)


def _order_of_showing(evidence: Evidence) -> tuple[bool, bool, bool]:
    return evidence.is_violation and evidence.is_change, evidence.diagnosis.proof is None, evidence.own_data


def _on_probes(members: Sequence[Member]) -> Fingerprints:
    if states := {each.state for _, each in members if each.state}:
        return Fingerprints.of_all(states)
    fixed = [each for (suite, _), each in members if not (suite in BUILT_IN and BUILT_IN[suite].varies)]
    distinct = set()
    for evidence in fixed or [each for _, each in members]:
        edits = {Fingerprints.of(edit) for probed in evidence.probed for edit in probed.edits()}
        distinct |= edits or {evidence.fingerprints}
    return sum(distinct, Fingerprints())


def _apart_from_rows(members: list[Member]) -> list[list[Member]]:
    """A waiver of the rows also covers the probes beside them, so only a proof puts the two together."""
    rows, probes = ([each for each in members if each[1].is_of_rows == of_rows] for of_rows in (True, False))
    is_one = members[0][1].is_change or any(each.diagnosis.proof for _, each in probes)
    return [members] if is_one else list(filter(None, (rows, probes)))


def merge_evidence(outcomes: Mapping[CellKey, Outcome]) -> list[MergedEvidence]:
    """Errors come first, and then the order of the plan. An error absorbs the warnings of its own cause."""
    by_identity: dict[Identity, list[Member]] = {}
    for key, outcome in outcomes.items():
        for evidence in outcome.evidence:
            by_identity.setdefault(evidence.identity, []).append((key, evidence))
    merged = [
        MergedEvidence(together)
        for identity, members in by_identity.items()
        if identity[0] == "error" or ("error", *identity[1:]) not in by_identity
        for together in _apart_from_rows(members)
    ]
    return sorted(merged, key=lambda each: each.shown.severity != "error")
