"""The smallest input that still shows a mismatch or a breach, for the same cause."""

from dataclasses import replace
from typing import Any

from parity.backends import RefusedError
from parity.compare import Mismatch
from parity.compare.invariants import Breach, Probe, Rule, Subject
from parity.errors import NotRunError
from parity.explain.diagnose import diagnose
from parity.explain.finding import Witness
from parity.explain.scene import Diagnosis, Scene
from parity.explain.shrink import shrink
from parity.explain.witness import breach_witness, witness_of


def smallest_mismatch(
    scene: Scene, mismatch: Mismatch, diagnosis: Diagnosis, origin: str | None
) -> tuple[Diagnosis, Witness]:
    def shows(case: Any) -> bool:
        nonlocal mismatch, diagnosis
        try:
            smaller = scene.pair.differs(case) if scene.pair.can(case) else None
            if smaller is None or _refusals(smaller) != _refusals(mismatch):
                return False
            same = [each for each in diagnose(scene, smaller) if each.identity == diagnosis.identity]
        except NotRunError:
            return False
        if not same or (diagnosis.proof and not same[0].proof):
            return False
        mismatch, diagnosis = smaller, same[0]
        return True

    # Each try of a fatal case would cost two workers, and dropout seldom shows on a short text.
    if not mismatch.actual.fatal and diagnosis.key != "dropout":
        shrink(mismatch.case, shows)
    return diagnosis, witness_of(scene, mismatch, origin, diagnosis.cause != "wrong-tokenizer-served")


def _refusals(mismatch: Mismatch) -> tuple[bool, bool]:
    return mismatch.expected.error is None, mismatch.actual.error is None


def breach_diagnosis(rule: Rule, breach: Breach) -> Diagnosis:
    key = f"{rule.name}:{breach.key}"
    return Diagnosis(breach.cause or rule.cause, breach.summary, rule.stage, breach.proof, key, rule.fix)


def smallest_breach(
    subject: Subject, rule: Rule, probe: Probe | None, place: str | None, breach: Breach
) -> tuple[Diagnosis, Witness]:
    original = breach

    def shows(smaller: Any) -> bool:
        nonlocal breach
        try:
            same = [
                each
                for each in rule.judge(subject, smaller)
                if each.key == breach.key and (each.proof or not breach.proof)
            ]
        except (NotRunError, RefusedError):
            return False
        breach = same[0] if same else breach
        return bool(same)

    if probe is not None:
        probe = shrink(probe, shows)
    # Counts in the summary are those of the user's own row.
    diagnosis = replace(breach_diagnosis(rule, breach), summary=original.summary)
    return diagnosis, breach_witness(subject, probe, breach, place)
