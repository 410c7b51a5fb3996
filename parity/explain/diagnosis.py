"""What was found out about one mismatch or one broken invariant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from parity.causes import Cause

T = TypeVar("T")


@dataclass(frozen=True)
class Diagnosis:
    """`summary` and `proof` may hold {reference}, {other}, {both} and {server}, which become names."""

    cause: Cause
    summary: str
    stage: str
    proof: str | None = None
    """It is set only when a counterfactual was run and the mismatch vanished."""
    key: str = ""
    """A key tells apart findings that share a cause. It is part of their IDs, so it never changes."""
    fix: str | None = None
    """The fix, where there is a better one than the cause's usual one."""
    known_fault: bool = False
    """It is a fault of an upstream library, on its exact trigger."""
    by_design: bool = False
    """The backend is meant to treat this shape of input so."""
    concerns_other_readers: bool = False
    """It matters only to a reader that this run did not choose."""
    is_random: bool = False
    """The answer changes from one try to the next, so a shorter input would seldom show it."""
    fixed_by_flags: bool = False
    """The flags that `parity serve-config` writes clear it."""

    @property
    def identity(self) -> tuple[Cause, str]:
        return self.cause, self.key


def fewest(suspects: Sequence[T], suffice: Callable[[list[T]], object]) -> list[T]:
    """Drops each suspect, from the last one on, without which the others still suffice."""
    kept = list(suspects)
    for suspect in reversed(suspects):
        if suffice(others := [each for each in kept if each is not suspect]):
            kept = others
    return kept
