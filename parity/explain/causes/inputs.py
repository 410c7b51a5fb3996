"""Causes that a feature of the input sets off. Each is proven by taking that feature out."""

from parity.compare import Mismatch, Pair
from parity.explain.causes.rewrites import REWRITES, Rewrite
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis


def explain_by_input(comparison: Comparison, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """Diagnoses by the fewest rewrites after which `pair` agrees. If no set of them helps, it gives none."""
    case = mismatch.case
    if pair.can(case) and not pair.differs(case):
        return []
    rewrites = [each for each in REWRITES.get(type(case), ()) if each.applies(comparison, mismatch)]

    def cures(chosen: list[Rewrite]) -> bool:
        rewritten = case
        for rewrite in chosen:
            rewritten = rewrite.apply(comparison, rewritten)
        if rewritten == case or not pair.can(rewritten):
            return False
        # Either the other side did this to the input itself, or without it there is nothing to differ on.
        reproduced = mismatch.actual.error is None and pair.expected(rewritten).agrees_with(mismatch.actual)
        return reproduced or pair.agrees_on(rewritten)

    if single := next((rewrite for rewrite in rewrites if cures([rewrite])), None):
        return [single.diagnosis]
    if len(rewrites) < 2 or not cures(rewrites):
        return []
    for rewrite in reversed(rewrites.copy()):
        if cures(fewer := [each for each in rewrites if each is not rewrite]):
            rewrites = fewer
    return [rewrite.diagnosis for rewrite in rewrites]
