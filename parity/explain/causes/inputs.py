"""Causes that a feature of the input sets off. Each is proven by taking that feature out."""

from parity.compare import Mismatch, Pair
from parity.explain.causes.remedies import REMEDIES, Remedy
from parity.explain.scene import Diagnosis, Scene


def explain_by_input(scene: Scene, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """The fewest remedies after which `pair` agrees; empty if all together do not help."""
    case = mismatch.case
    remedies = [each for each in REMEDIES.get(type(case), ()) if each.applies(scene, mismatch)]

    def cures(chosen: list[Remedy]) -> bool:
        rewritten = case
        for remedy in chosen:
            rewritten = remedy.rewrite(scene, rewritten)
        if rewritten == case or not pair.can(rewritten):
            return False
        # Either the other side did this to the input itself, or without it there is nothing to differ on.
        reproduced = mismatch.actual.error is None and pair.expected(rewritten).agrees_with(mismatch.actual)
        return reproduced or pair.agrees_on(rewritten)

    if single := next((remedy for remedy in remedies if cures([remedy])), None):
        return [single.diagnosis]
    if len(remedies) < 2 or not cures(remedies):
        return []
    for remedy in reversed(remedies.copy()):
        if cures(fewer := [each for each in remedies if each is not remedy]):
            remedies = fewer
    return [remedy.diagnosis for remedy in remedies]
