"""The manual's table of severities, row by row."""

import pytest

from parity.severity import Circumstances, Seen, severity_of


@pytest.mark.parametrize(
    ("seen", "facts", "severity"),
    [
        (Seen.MISMATCH, {}, "error"),
        (Seen.MISMATCH, {"chosen": False}, "warning"),
        (Seen.MISMATCH, {"reference_refuses": True}, "warning"),
        (Seen.MISMATCH, {"reference_refuses": True, "own_data": True}, "error"),
        (Seen.MISMATCH, {"by_design": True}, "warning"),
        (Seen.MISMATCH, {"by_design": True, "own_data": True}, "error"),
        (Seen.MISMATCH, {"known_fault": True, "own_data": True}, "warning"),
        (Seen.CHANGE, {"reference_refuses": True}, "error"),
        (Seen.CHANGE, {"chosen": False}, "warning"),
        (Seen.BROKEN_GENERATION_RULE, {}, "error"),
        (Seen.BROKEN_GENERATION_RULE, {"chosen": False}, "warning"),
        (Seen.DOES_NOT_FIT, {}, "error"),
        (Seen.OTHER_VERSION, {}, "warning"),
        (Seen.OTHER_VERSION, {"own_data": True}, "error"),
        (Seen.LOST_CONTENT, {}, "warning"),
        (Seen.LOST_CONTENT, {"own_data": True}, "error"),
        (Seen.BROKEN_INVARIANT, {"own_data": True}, "warning"),
        (Seen.BROKEN_INVARIANT, {"kept_by_baseline": True}, "error"),
        (Seen.BROKEN_INVARIANT, {"kept_by_baseline": True, "chosen": False}, "warning"),
        (Seen.DRIFT, {"own_data": True}, "warning"),
        (Seen.DRIFT_IN_ROLLOUT, {}, "error"),
        (Seen.LOST_ANSWER, {}, "error"),
        (Seen.UNCHECKED_ROWS, {"own_data": True}, "warning"),
        (Seen.UNCHECKED_ROWS, {"promoted": True, "chosen": False}, "error"),
    ],
)
def test_severity(seen, facts, severity):
    assert severity_of(Circumstances(seen, **facts)) == severity
