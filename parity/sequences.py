"""Finds where two sequences first differ."""

from collections.abc import Sequence


def first_difference(left: Sequence[object], right: Sequence[object]) -> int:
    """Returns the first position that differs, or the shorter length if one is a prefix of the other."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(left), len(right)))
