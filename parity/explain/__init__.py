"""From differing cases to evidence: one piece for each cause, with the smallest input that shows it."""

from parity.explain.comparison import Comparison
from parity.explain.evidence import Evidence, metadata_evidence, mismatch_evidence, violation_evidence

__all__ = ["Comparison", "Evidence", "metadata_evidence", "mismatch_evidence", "violation_evidence"]
