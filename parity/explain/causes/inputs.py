"""Causes that a feature of the input sets off. Each is proven by taking that feature out."""

from parity.compare import Mismatch, Pair
from parity.explain.causes.rewrites import REWRITES, Rewrite
from parity.explain.scene import Diagnosis, Scene


def explain_by_input(scene: Scene, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """The fewest rewrites after which `pair` agrees; empty if all together do not help."""
    case = mismatch.case
    rewrites = [each for each in REWRITES.get(type(case), ()) if each.applies(scene, mismatch)]

    def cures(chosen: list[Rewrite]) -> bool:
        rewritten = case
        for rewrite in chosen:
            rewritten = rewrite.apply(scene, rewritten)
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
