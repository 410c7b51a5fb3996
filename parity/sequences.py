"""Finds where two sequences first differ, and what texts share."""

from collections.abc import Sequence


def first_difference(left: Sequence[object], right: Sequence[object]) -> int:
    """Returns the first position that differs, or the shorter length if one is a prefix of the other."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(left), len(right)))


def shared_start(texts: Sequence[bytes]) -> bytes:
    first, last = min(texts, default=b""), max(texts, default=b"")
    return first[: first_difference(first, last)]


def shared_end(texts: Sequence[bytes]) -> bytes:
    return shared_start([each[::-1] for each in texts])[::-1]
