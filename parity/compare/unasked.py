"""Tells a case that is none of a backend's business from one that it should have been asked."""

from parity.backends import Side
from parity.cases import Case, Chat, Count, Encode, Pooled
from parity.compare.verdicts import NotCompared

UNASKED = NotCompared("this backend cannot be sent such a request, or the reference cannot")


def is_meant_for(side: Side, case: Case) -> bool:
    """It does not consult `Side.can`, so that a fault there cannot leave an input out unseen."""
    if isinstance(case, Pooled):
        return case.operation in side.operations
    if getattr(case, "route", "default") != "default":  # It only repeats a prompt by another route.
        return False
    if side.traits.has_request_layer:
        return isinstance(case, Chat | Encode | Count)
    return isinstance(case, Chat) and not case.has_images and "chat" in side.operations
