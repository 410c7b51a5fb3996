"""Fingerprints of differences, by which a waiver covers those that were shown and no others."""

import hashlib
from collections.abc import Iterable

import msgspec

MOST_LISTED = 50
_LISTED_DIGITS = 12
_BITS = 256


class Fingerprints(msgspec.Struct, frozen=True):
    """Stands for any number of differences, in bounded memory. Their order and batching do not matter."""

    count: int = 0
    total: str = "0"
    """The sum of their digests, in hex."""
    listed: tuple[str, ...] = ()
    """A short digest of each one, sorted. It is empty where there are more than `MOST_LISTED`."""

    @staticmethod
    def of(difference: object) -> "Fingerprints":
        """`difference` holds both sides, and nothing that a rewording or a renamed file would change."""
        digest = hashlib.sha256(msgspec.json.encode(difference, order="deterministic")).hexdigest()
        return Fingerprints(1, digest, (digest[:_LISTED_DIGITS],))

    @staticmethod
    def of_all(differences: Iterable[object]) -> "Fingerprints":
        return sum(map(Fingerprints.of, differences), Fingerprints())

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        count, total = self.count + other.count, (int(self.total, 16) + int(other.total, 16)) % (1 << _BITS)
        listed = sorted(self.listed + other.listed) if count <= MOST_LISTED else []
        return Fingerprints(count, f"{total:064x}", tuple(listed))
