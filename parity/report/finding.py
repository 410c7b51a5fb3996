"""A finding and its waiver, as reports and repro files store them."""

import datetime
from collections import Counter
from collections.abc import Sequence

import msgspec

from parity.cases.example import Example
from parity.causes import Cause
from parity.severity import Concern, Severity

RULE_OF_CHANGES, RULE_OF_LOST_CHANGES = "baseline-kept", "accepted-kept"
KEY_OF_LOST_WEIGHTS = "adapter-loads:weights"
"""They are spelled out here, so that the gate need not import the rules."""
LOST_CONFIG = "setting:has weights and no config.json"
"""No training calls for this change, since nothing can load such a folder."""


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    finding: str
    reason: str
    expires: datetime.date | None = None
    """The last day on which it holds, in UTC."""
    file: str | None = None
    """The policy that it was read from. Users do not write this key: the gate reads that file again."""
    name: str | None = None
    """The finding's name. It is for the reader, and covers nothing."""
    covers: tuple[str, ...] = ()
    """The fingerprints that the finding had. With these, the waiver holds while no other has come."""
    model: str | None = None
    """For a change from the baseline, the model that had it: a hub id, or a path from the policy's folder."""
    changed: tuple[str, ...] = ()
    """The parts that had changed. It is an error if that model loses the change."""
    baseline: str | None = None
    """A digest of those parts as the baseline had them."""
    vocab_size: int | None = None
    """For added tokens, the size to which the embedding had grown. It tells the model in any folder."""

    def applies_to(self, ids: Sequence[str], fingerprints: Sequence[str]) -> bool:
        """The arguments are one finding's. Two equal rows are two differences."""
        return self.finding in ids or (bool(fingerprints) and Counter(fingerprints) <= Counter(self.covers))


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """A digest of the rule, the subject and the differences. Another difference gives another ID."""
    rule: str = ""
    """The rule that was broken. `parity rules NAME` describes it."""
    name: str = ""
    """The rule and the subject, in words. It stays while the differences come and go."""
    key: str = ""
    """Tells apart the ways in which a rule is broken. Earlier releases did not store it."""
    fingerprints: list[str] = []
    """A short digest of each difference. It is empty for over 50, and for a change from the baseline."""
    model: str
    severity: Severity
    cause: str
    proven: bool
    proof: str | None = None
    """The one change that made the mismatch vanish."""
    stage: str
    summary: str
    fix: str
    backends: list[str]
    suites: list[str]
    cases: int
    witness: Example
    repro: str | None = None
    known_fault: bool = False
    """A known bug of a library, on exactly the input that triggers it."""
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
    """Whom a warning concerns. The first screen shows only those about the user's data, flags or model."""
    ignored: bool = False
    """A warning that the policy silences."""
    holds_user_text: bool | None = None
    """Its example or its sentences may quote the user's data. Earlier releases did not say."""
    fixed_by_flags: bool = False
    """The flags that `parity serve-config` writes clear it."""

    @property
    def ids(self) -> tuple[str, ...]:
        return self.id, *self.earlier_ids

    def is_covered_by(self, waiver: Waiver) -> bool:
        return waiver.applies_to(self.ids, self.fingerprints)

    @property
    def is_change(self) -> bool:
        """It is a change from the baseline, which training may have had. Any other error is a fault."""
        differs = bool(self.changed) or self.undecided or self.rule == RULE_OF_CHANGES
        return differs and self.cause != Cause.WRONG_TOKENIZER_SERVED and self.changed != [LOST_CONFIG]

    @property
    def blocks(self) -> bool:
        return self.severity == "error" and self.waiver is None

    @property
    def is_open(self) -> bool:
        return self.undecided and self.waiver is None
