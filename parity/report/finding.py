"""A finding and its waiver, as reports and repro files store them."""

import datetime

import msgspec

from parity.cases.witness import Witness
from parity.severity import Concern, Severity


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    finding: str
    reason: str
    expires: datetime.date | None = None
    """The last day on which it holds, in UTC."""
    file: str | None = None
    """The policy that it was read from. Users do not write this key: the gate reads that file again."""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """A digest of the cause and of every differing case. One more such case gives another ID."""
    rule: str = ""
    """The rule that was broken. `parity rules NAME` describes it."""
    model: str
    severity: Severity
    cause: str
    proven: bool
    proof: str | None = None
    """The counterfactual that made the mismatch vanish."""
    stage: str
    summary: str
    fix: str
    backends: list[str]
    suites: list[str]
    cases: int
    witness: Witness
    repro: str | None = None
    known_fault: bool = False
    """A fault of an upstream library, on its exact trigger."""
    promoted: bool = False
    """A warning that the policy made an error."""
    waiver: Waiver | None = None
    earlier_ids: list[str] = []
    """Only reports of earlier releases have these: the IDs that 0.1.0 gave the same finding."""
    changed: list[str] = []
    """The parts whose change from the baseline it shows. Its ID then follows those changes alone."""
    undecided: bool = False
    """No input shows its change. Until it is waived, the run is incomplete."""
    concerns: Concern = "model"
    """Short views fold the warnings that do not concern this model in particular."""
    ignored: bool = False
    """A warning that the policy silences."""

    @property
    def ids(self) -> tuple[str, ...]:
        return self.id, *self.earlier_ids

    @property
    def blocks(self) -> bool:
        return self.severity == "error" and self.waiver is None

    @property
    def is_open(self) -> bool:
        return self.undecided and self.waiver is None
