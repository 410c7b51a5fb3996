"""Finds what differs: between two sides, against an invariant, or between two folders."""

from parity.compare.pair import Compared, Mismatch, Pair

__all__ = ["Compared", "Mismatch", "Pair"]
