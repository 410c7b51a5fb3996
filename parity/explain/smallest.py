"""The smallest input that still shows a mismatch or a violation, for the same cause."""

from dataclasses import replace
from typing import Any, cast

from parity.backends import RefusedError
from parity.cases import Case
from parity.cases.example import Example, ExampleInput
from parity.cases.shrink import shrink
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.errors import NotRunError
from parity.explain.comparison import Comparison
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.example import example_of, violation_example
from parity.rules import Rule


def smallest_mismatch(
    comparison: Comparison, mismatch: Mismatch, diagnosis: Diagnosis, origin: str | None
) -> tuple[Diagnosis, Example]:
    def shows(case: Any) -> bool:
        nonlocal mismatch, diagnosis
        found = _mismatch_again(comparison, mismatch, diagnosis, case)
        mismatch, diagnosis = found or (mismatch, diagnosis)
        return found is not None

    # Each try of a fatal case would cost two workers, and dropout seldom shows on a short text.
    if not mismatch.actual.fatal and not diagnosis.is_random:
        shrink(mismatch.case, shows)
    same_vocabulary = diagnosis.cause is not Cause.WRONG_TOKENIZER_SERVED
    return comparison.named(diagnosis), example_of(comparison, mismatch, origin, same_vocabulary)


def same_mismatch(
    comparison: Comparison, mismatch: Mismatch, diagnosis: Diagnosis, case: Case
) -> Example | None:
    found = None if mismatch.actual.fatal else _mismatch_again(comparison, mismatch, diagnosis, case)
    same_vocabulary = diagnosis.cause is not Cause.WRONG_TOKENIZER_SERVED
    return example_of(comparison, found[0], None, same_vocabulary) if found else None


def _mismatch_again(
    comparison: Comparison, mismatch: Mismatch, diagnosis: Diagnosis, case: Case
) -> tuple[Mismatch, Diagnosis] | None:
    try:
        other = comparison.pair.differs(case) if comparison.pair.can(case) else None
        if other is None or _refusals(other) != _refusals(mismatch):
            return None
        same = [each for each in diagnose(comparison, other) if each.identity == diagnosis.identity]
    except NotRunError:
        return None
    return (other, same[0]) if same and (same[0].proof or not diagnosis.proof) else None


def _refusals(mismatch: Mismatch) -> tuple[bool, bool]:
    return mismatch.expected.error is None, mismatch.actual.error is None


def violation_diagnosis(rule: Rule, violation: Violation) -> Diagnosis:
    key = f"{rule.name}:{violation.key}"
    return Diagnosis(
        violation.cause or rule.cause,
        violation.summary,
        violation.stage or rule.stage,
        violation.proof,
        key,
        violation.fix or rule.fix,
        fixed_by_flags=violation.fixed_by_flags,
    )


def smallest_violation(
    inspected: InspectedModel, rule: Rule, probe: ExampleInput | None, place: str | None, violation: Violation
) -> tuple[Diagnosis, Example]:
    original = violation

    def shows(smaller: Any) -> bool:
        nonlocal violation
        same = _violation_again(inspected, rule, violation, smaller)
        violation = same or violation
        return same is not None

    if probe is not None and hasattr(probe, "simplify"):
        probe = shrink(cast("Any", probe), shows)
    # Counts in the summary are those of the user's own row.
    diagnosis = replace(violation_diagnosis(rule, violation), summary=original.summary)
    return diagnosis, violation_example(inspected, probe, violation, place)


def same_violation(inspected: InspectedModel, rule: Rule, violation: Violation, case: Case) -> Example | None:
    found = _violation_again(inspected, rule, violation, case) if isinstance(case, rule.takes) else None
    return violation_example(inspected, case, found) if found else None


def _violation_again(
    inspected: InspectedModel, rule: Rule, violation: Violation, probe: Any
) -> Violation | None:
    try:
        found = list(rule.violations(inspected, probe))
    except (NotRunError, RefusedError):
        return None
    same = (each for each in found if (each.key, each.seen) == (violation.key, violation.seen))
    return next((each for each in same if each.proof or not violation.proof), None)
