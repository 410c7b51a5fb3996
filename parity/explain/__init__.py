"""From differing cases to findings: one for each cause, with the smallest input that shows it."""

from parity.explain.comparison import Comparison
from parity.explain.evidence import Evidence, metadata_evidence, mismatch_evidence, violation_evidence
from parity.explain.finding import Finding

__all__ = [
    "Comparison",
    "Evidence",
    "Finding",
    "metadata_evidence",
    "mismatch_evidence",
    "violation_evidence",
]
