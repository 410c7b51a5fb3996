"""What one suite on one backend came to. A report is made from outcomes, and from nothing else."""

from collections import Counter
from dataclasses import dataclass, field

from parity.backends import BackendInfo
from parity.cases.suites import Coverage
from parity.compare import Compared, Mismatch
from parity.compare.changes.listing import Change
from parity.counting import Counts
from parity.data.discovery import Kind
from parity.explain import Evidence
from parity.report.schema import Baseline, Difference, Hardware, LogSummary, ScanSummary, TrainedSummary
from parity.turns.bridges import Bridge


@dataclass
class Outcome:
    operations: Counter[str] = field(default_factory=Counter)
    """How many cases of each operation were compared."""
    refused: int = 0
    """How many more cases the backend or the reference refused."""
    cases: Counts = Counts()  # noqa: RUF009 (it is frozen)
    """The account of the cases that were asked."""
    data: Kind | None = None
    rows: Counts | None = None
    """For the user's data, the account of its rows. Each may have several cases."""
    frames: int = 0
    evidence: list[Evidence] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_run: str | None = None
    """Why it did not run, or did not run to its end."""
    model_missing: bool = False
    not_applicable: str | None = None
    """Why the suite has no case for this model and backend."""
    backends: dict[str, BackendInfo] = field(default_factory=dict)
    """The backends that answered, the reference among them, by name."""
    profile: str | None = None
    coverage: Coverage | None = None
    baseline: Baseline | None = None
    hardware: Hardware | None = None
    scan: ScanSummary | None = None
    trained: list[TrainedSummary] = field(default_factory=list)
    logs: list[LogSummary] = field(default_factory=list)
    bridges: list[Bridge] = field(default_factory=list)

    @property
    def errors(self) -> list[Evidence]:
        return [each for each in self.evidence if each.severity == "error"]

    @property
    def was_answered(self) -> bool:
        return bool(self.operations or self.refused or self.evidence or self.not_applicable)

    def count(self, compared: Compared) -> list[Mismatch]:
        """Accounts for the cases that two backends were asked, and returns the mismatches."""
        self.operations.update(case.operation for case in compared.answered)
        differed = len(compared.mismatches)
        # A refusal is a difference where the other backend answers.
        one_sided = sum(each.expected.is_refusal or each.actual.is_refusal for each in compared.mismatches)
        self.cases += Counts.of(len(compared.answered) + one_sided - differed, differed)
        self.refused += one_sided
        self.count_refused(compared.refused - one_sided)
        return compared.mismatches

    def count_judged(self, operation: str, judged: int, differed: int) -> None:
        """Accounts for inputs that a rule judged."""
        if judged:
            self.operations[operation] += judged
            self.cases += Counts.of(judged - differed, differed)

    def count_refused(self, count: int) -> None:
        self.refused += count
        self.cases += Counts.left_out("the reference refuses it", count)
