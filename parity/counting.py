"""The account of a set of inputs. Each ends in exactly one state, and a verdict rests on nothing else."""

from collections import Counter

import msgspec

MOST_NOT_COMPARED = 0.05
"""The share of a user's file that may go uncompared in a run that passes."""


class Counts(msgspec.Struct, frozen=True):
    """`read` is the sum of all the others."""

    read: int = 0
    agreed: int = 0
    differed: int = 0
    not_compared: dict[str, int] = {}
    """How many could not be compared, by the reason."""
    apart: dict[str, int] = {}
    """How many were plainly no input, such as health checks in a log, by what they were."""

    @staticmethod
    def of(agreed: int = 0, differed: int = 0) -> "Counts":
        return Counts(agreed + differed, agreed, differed)

    @staticmethod
    def left_out(reason: str, count: int = 1, apart: bool = False) -> "Counts":
        reasons = {reason: count} if count else {}
        return Counts(count, apart=reasons) if apart else Counts(count, not_compared=reasons)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.read + other.read,
            self.agreed + other.agreed,
            self.differed + other.differed,
            _summed(self.not_compared, other.not_compared),
            _summed(self.apart, other.apart),
        )

    @property
    def compared(self) -> int:
        return self.agreed + self.differed

    @property
    def uncompared(self) -> int:
        return sum(self.not_compared.values())

    @property
    def adds_up(self) -> bool:
        numbers = (self.agreed, self.differed, *self.not_compared.values(), *self.apart.values())
        return min(numbers) >= 0 and sum(numbers) == self.read

    @property
    def covers_its_file(self) -> bool:
        return self.compared > 0 and self.uncompared <= MOST_NOT_COMPARED * (self.compared + self.uncompared)

    def shortfall(self, name: str) -> str | None:
        """Says why too little of the file of that name was compared, if that is so."""
        if self.covers_its_file:
            return None
        reasons = self.not_compared or self.apart
        usual = max(reasons, key=reasons.__getitem__, default="it has no rows")
        return (
            f"only {self.compared:,} of the {self.read:,} rows of {name} could be compared, and a pass needs "
            f"{1 - MOST_NOT_COMPARED:.0%}. The most common reason: {usual}"
        )


def _summed(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(sorted((Counter(first) + Counter(second)).items())) if second else first
