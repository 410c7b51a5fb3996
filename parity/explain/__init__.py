"""From differing cases to findings: one for each cause, with the smallest input that shows it."""

from parity.explain.evidence import Evidence, breach_evidence, metadata_evidence, mismatch_evidence
from parity.explain.finding import Finding, Severity, SideResult, Witness
from parity.explain.scene import Scene

__all__ = [
    "Evidence",
    "Finding",
    "Scene",
    "Severity",
    "SideResult",
    "Witness",
    "breach_evidence",
    "metadata_evidence",
    "mismatch_evidence",
]
