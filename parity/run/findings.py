"""Merges the evidence of a model's cells into findings, one for each cause, and gives each its ID."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

from parity.backends import kind_of
from parity.explain import Evidence
from parity.explain.evidence import Identity
from parity.gate import Policy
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
    id: str

    @property
    def shown(self) -> Evidence:
        """The piece whose witness stands for all: a proven one if any is, and one of our probes if any is."""
        return min(
            (each for _, each in self.members),
            key=lambda each: (
                each.is_violation and each.is_change,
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
            rule=self.shown.rule,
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
            waiver=policy.waiver_in_force([self.id]),
        )


def _id(identity: Identity, members: Iterable[Member]) -> str:
    parts = set()
    for (suite, backend), evidence in members:
        # An interpreter's path and a server's port are no part of what was found.
        parts |= {("", each.part, each.digest) for each in evidence.changes} or {
            (suite, kind_of(backend), evidence.state or evidence.fingerprints.total)
        }
    return digest([identity[1:], sorted(parts)])[:_ID_LENGTH]


def merge_evidence(outcomes: Mapping[CellKey, Outcome]) -> list[MergedEvidence]:
    """Errors come first, and then the order of the plan. An error absorbs the warnings of its own cause."""
    everything = [(key, each) for key, outcome in outcomes.items() for each in outcome.evidence]
    by_identity: dict[Identity, list[Member]] = {}
    for member in everything:
        by_identity.setdefault(member[1].identity, []).append(member)
    merged = []
    for identity, members in by_identity.items():
        if identity[0] == "warning" and ("error", *identity[1:]) in by_identity:
            continue
        merged.append(MergedEvidence(members, _id(identity, members)))
    return sorted(merged, key=lambda each: each.shown.severity != "error")
