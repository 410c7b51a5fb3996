"""The one estimator of every ratio that the benchmarks publish."""

from collections.abc import Sequence
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks.pages import number


class Ratio(NamedTuple):
    """The median of the ratios of single rounds, and their quartiles, between which it always lies."""

    value: float
    low: float
    high: float
    rounds: int

    @classmethod
    def of(cls, numerators: Sequence[float], denominators: Sequence[float]) -> "Ratio":
        ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=False)]
        low, _, high = quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
        return cls(median(ratios), low, high, len(ratios))

    @property
    def spread(self) -> str:
        return f"{number(self.low)}–{number(self.high)}" if self.rounds > 1 else ""

    def cells(self) -> list[str]:
        return [f"**{number(self.value)}×**", self.spread]
