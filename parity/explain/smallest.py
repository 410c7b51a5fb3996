"""The smallest input that still shows a mismatch or a violation, for the same cause."""

from dataclasses import replace
from typing import Any, cast

from parity.backends import RefusedError
from parity.cases.shrink import shrink
from parity.cases.witness import Witness, WitnessInput
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.errors import NotRunError
from parity.explain.comparison import Comparison
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import violation_witness, witness_of
from parity.rules import Rule


def smallest_mismatch(
    comparison: Comparison, mismatch: Mismatch, diagnosis: Diagnosis, origin: str | None
) -> tuple[Diagnosis, Witness]:
    def shows(case: Any) -> bool:
        nonlocal mismatch, diagnosis
        try:
            smaller = comparison.pair.differs(case) if comparison.pair.can(case) else None
            if smaller is None or _refusals(smaller) != _refusals(mismatch):
                return False
            same = [each for each in diagnose(comparison, smaller) if each.identity == diagnosis.identity]
        except NotRunError:
            return False
        if not same or (diagnosis.proof and not same[0].proof):
            return False
        mismatch, diagnosis = smaller, same[0]
        return True

    # Each try of a fatal case would cost two workers, and dropout seldom shows on a short text.
    if not mismatch.actual.fatal and not diagnosis.is_random:
        shrink(mismatch.case, shows)
    same_vocabulary = diagnosis.cause is not Cause.WRONG_TOKENIZER_SERVED
    return comparison.named(diagnosis), witness_of(comparison, mismatch, origin, same_vocabulary)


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
    )


def smallest_violation(
    inspected: InspectedModel, rule: Rule, probe: WitnessInput | None, place: str | None, violation: Violation
) -> tuple[Diagnosis, Witness]:
    original = violation

    def shows(smaller: Any) -> bool:
        nonlocal violation
        try:
            same = [
                each
                for each in rule.violations(inspected, smaller)
                if (each.key, each.seen) == (violation.key, violation.seen)
                and (each.proof or not violation.proof)
            ]
        except (NotRunError, RefusedError):
            return False
        violation = same[0] if same else violation
        return bool(same)

    if probe is not None and hasattr(probe, "simplify"):
        probe = shrink(cast("Any", probe), shows)
    # Counts in the summary are those of the user's own row.
    diagnosis = replace(violation_diagnosis(rule, violation), summary=original.summary)
    return diagnosis, violation_witness(inspected, probe, violation, place)
