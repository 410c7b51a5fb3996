"""Counts the rows that share a fault, batch by batch, in bounded memory."""

from typing import Self

import msgspec

_MOST_PLACES = 5
_DIGEST_BITS = 256


class CountedRows(msgspec.Struct):
    """All the rows with one kind of fault. A subclass adds the first of them, which stands for all."""

    places: list[str]
    count: int
    digest: str
    """The sum of the rows' digests, so that it does not matter how they were batched."""

    def add(self, later: Self) -> None:
        self.count += later.count
        self.places = (self.places + later.places)[:_MOST_PLACES]
        self.digest = f"{(int(self.digest, 16) + int(later.digest, 16)) % (1 << _DIGEST_BITS):064x}"
