"""Merges the evidence of a model's cells into findings, one for each cause, and gives each its ID."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

from parity.backends import kind_of
from parity.cases.suites import BUILT_IN, EDITION
from parity.explain import Evidence, Finding
from parity.explain.evidence import Identity, IdPart
from parity.gate import Policy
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
    id: str
    earlier_ids: list[str]

    @property
    def shown(self) -> Evidence:
        """The piece whose witness stands for all: a proven one if any is, and one of our probes if any is."""
        return min(
            (each for _, each in self.members),
            key=lambda each: (
                each.rule is not None and each.is_change,
                each.diagnosis.proof is None,
                each.own_data,
            ),
        )

    def finding(self, model: str, policy: Policy) -> Finding:
        """Shrinks the witness, which asks the backends, and applies the policy."""
        diagnosis, witness = self.shown.witness()
        severity = self.shown.under(
            promoted=policy.promotes(diagnosis.cause) and not self.shown.is_undecided
        ).severity
        # A warning is this model's own if any of its evidence is.
        concerns = min(
            (concern_of(each.circumstances) for _, each in self.members), key=get_args(Concern).index
        )
        backends = [side.name for _, each in self.members for side in each.sides[-1:]]
        return Finding(
            id=self.id,
            earlier_ids=self.earlier_ids,
            model=model,
            severity=severity,
            promoted=severity != self.shown.severity,
            cause=diagnosis.cause.value,
            proven=diagnosis.proof is not None,
            proof=diagnosis.proof,
            stage=diagnosis.stage,
            summary=diagnosis.summary,
            fix=diagnosis.fix or diagnosis.cause.fix,
            backends=list(dict.fromkeys(backends or (backend for (_, backend), _ in self.members))),
            suites=list(dict.fromkeys(suite for (suite, _), _ in self.members)),
            cases=sum(each.count for _, each in self.members),
            witness=witness,
            known_fault=diagnosis.known_fault,
            changed=list(dict.fromkeys(change.part for _, each in self.members for change in each.changes)),
            undecided=self.shown.is_undecided,
            concerns=concerns,
            ignored=severity == "warning"
            and diagnosis.cause in policy.ignore
            and not self.shown.is_undecided,
            waiver=policy.waiver_in_force([self.id, *self.earlier_ids]),
        )


def _id_part(member: Member, edition: int) -> IdPart | None:
    (suite, _), evidence = member
    return None if suite in BUILT_IN and BUILT_IN[suite].edition > edition else evidence.id_part(edition)


def _ids(members: Iterable[Member], edition: int) -> dict[Identity, str]:
    """Returns the ID that an edition gives each finding."""
    parts: dict[Identity, list[tuple[str, str, str]]] = {}
    for member in members:
        (suite, backend), evidence = member
        if edition == EDITION and evidence.changes:
            known = parts.setdefault(evidence.identity, [])
            known += {("", each.part, each.digest) for each in evidence.changes} - set(known)
        elif (part := _id_part(member, edition)) and part.digest:
            # An interpreter's path and a server's port are no part of what was found.
            parts.setdefault(part.identity, []).append((suite, kind_of(backend), part.digest))
    return {identity: digest([identity[1:], sorted(each)])[:_ID_LENGTH] for identity, each in parts.items()}


def merge_evidence(outcomes: Mapping[CellKey, Outcome]) -> list[MergedEvidence]:
    """Errors come first, and then the order of the plan. An error absorbs the warnings of its own cause."""
    everything = [(key, each) for key, outcome in outcomes.items() for each in outcome.evidence]
    ids = {edition: _ids(everything, edition) for edition in range(1, EDITION + 1)}
    by_identity: dict[Identity, list[Member]] = {}
    for member in everything:
        by_identity.setdefault(member[1].identity, []).append(member)
    merged = []
    for identity, members in by_identity.items():
        if identity[0] == "warning" and ("error", *identity[1:]) in by_identity:
            continue
        current, earlier = ids[EDITION][identity], []
        for edition in range(1, EDITION):
            parts = [part for each in members if (part := _id_part(each, edition))]
            then = {part.identity for part in parts}
            # A waiver of one earlier finding must not cover another, nor what that finding did not show.
            if len(then) == 1 and not any(part.was_hidden for part in parts):
                earlier.append(ids[edition][then.pop()])
        merged.append(MergedEvidence(members, current, sorted(set(earlier) - {current})))
    return sorted(merged, key=lambda each: each.shown.severity != "error")
