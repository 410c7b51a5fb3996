"""Puts each row of a batch in exactly one state, for one backend."""

from collections import Counter

from parity.compare.verdicts import NotCompared
from parity.counting import Counts


class Ledger:
    """Only the rows that did not agree are entered, since most rows are never looked at alone."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.differed: set[int] = set()
        self._left_out: dict[int, NotCompared] = {}

    def leave_out(self, row: int, why: NotCompared) -> None:
        if row not in self._left_out or (self._left_out[row].apart and not why.apart):
            self._left_out[row] = why

    def agreed_among(self, rows: range) -> int:
        return sum(row not in self.differed and row not in self._left_out for row in rows)

    def counts(self) -> Counts:
        reasons = Counter(why for row, why in self._left_out.items() if row not in self.differed)
        compared = Counts.of(self._rows - len(self.differed) - reasons.total(), len(self.differed))
        return sum(
            (Counts.left_out(why.reason, count, why.apart) for why, count in reasons.items()), compared
        )
