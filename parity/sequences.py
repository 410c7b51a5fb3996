"""Where two sequences part."""

from collections.abc import Sequence


def first_difference(left: Sequence[object], right: Sequence[object]) -> int:
    """Where two sequences part; the shorter one's length if it is a prefix of the other."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(left), len(right)))
