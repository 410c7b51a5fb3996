"""What one suite on one backend came to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from parity.backends import BackendInfo
from parity.cases import Case
from parity.explain import Evidence
from parity.report.schema import Difference, Hardware


@dataclass
class Outcome:
    operations: Counter[str] = field(default_factory=Counter)
    differing: int = 0
    frames: int = 0
    evidence: list[Evidence] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_run: str | None = None
    """Why it did not run, or not to its end."""
    model_missing: bool = False
    not_applicable: str | None = None
    answered_by: BackendInfo | None = None
    """Where it is not the backend as the session loads it."""
    hardware: Hardware | None = None

    def count(self, cases: Iterable[Case]) -> None:
        self.operations.update(case.operation for case in cases)
