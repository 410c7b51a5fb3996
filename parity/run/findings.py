"""Merges the evidence of a model's cells into findings, one for each cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from parity.backends import kind_of
from parity.explain import Evidence, Finding
from parity.explain.catalogue import FIXES
from parity.run.cells import CellKey
from parity.storage import digest


@dataclass(frozen=True)
class Group:
    members: list[tuple[CellKey, Evidence]]

    @property
    def shown(self) -> Evidence:
        """Its witness stands for all: proven if any is, and one of our own inputs if any is."""
        return min(
            (each for _, each in self.members),
            key=lambda each: (
                each.rule is not None and each.is_change,
                each.diagnosis.proof is None,
                each.own_data,
            ),
        )

    def finding(self, model: str) -> Finding:
        diagnosis, witness = self.shown.witness()
        # An interpreter's path and a server's port are no part of what was found.
        cases = sorted((suite, kind_of(backend), each.digest) for (suite, backend), each in self.members)
        backends = [side.name for _, each in self.members for side in each.sides[-1:]]
        return Finding(
            id=digest([self.shown.identity[1:], cases])[:12],
            model=model,
            severity=self.shown.severity,
            cause=diagnosis.cause,
            proven=diagnosis.proof is not None,
            proof=diagnosis.proof,
            stage=diagnosis.stage,
            summary=diagnosis.summary,
            fix=diagnosis.fix or FIXES[diagnosis.cause],
            backends=list(dict.fromkeys(backends or (backend for (_, backend), _ in self.members))),
            suites=list(dict.fromkeys(suite for (suite, _), _ in self.members)),
            cases=sum(each.count for _, each in self.members),
            witness=witness,
            known_fault=diagnosis.known_fault,
        )


def group_evidence(cells: Iterable[tuple[CellKey, list[Evidence]]]) -> list[Group]:
    """Errors first, then in the order of the plan. An error absorbs the warnings of its own cause."""
    groups: dict[tuple[str, ...], list[tuple[CellKey, Evidence]]] = {}
    for key, evidence in cells:
        for each in evidence:
            groups.setdefault(each.identity, []).append((key, each))
    kept = [
        Group(members)
        for identity, members in groups.items()
        if identity[0] == "error" or ("error", *identity[1:]) not in groups
    ]
    return sorted(kept, key=lambda group: group.shown.severity != "error")
