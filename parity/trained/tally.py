"""What a data set's rows came to, in bounded memory. `check` and `scan` both count rows here."""

import hashlib

import msgspec

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.counting import CountedRows
from parity.trained import foreign
from parity.trained.faults import KINDS, Excuse, Fault
from parity.trained.judge import Count, Judgement

_MOST_IMBALANCE = 8


class FaultyRows(CountedRows):
    row: TrainedRow
    fault: Fault


class TrainedTally(msgspec.Struct):
    counts: dict[Count, int] = {}
    faulty: dict[str, FaultyRows] = {}

    def __getitem__(self, count: Count) -> int:
        return self.counts.get(count, 0)

    def add_row(self, row: TrainedRow, place: str, judgement: Judgement) -> None:
        digest = hashlib.sha256(msgspec.json.encode(row)).hexdigest() if judgement.faults else ""
        faulty = {
            kind: FaultyRows([place], 1, digest, row, fault) for kind, fault in judgement.faults.items()
        }
        self.add(TrainedTally(judgement.counts, faulty))

    def add(self, later: "TrainedTally") -> None:
        for name, count in later.counts.items():
            self.counts[name] = self[name] + count
        for kind, rows in later.faulty.items():
            if kind in self.faulty:
                self.faulty[kind].add(rows)
            else:
                self.faulty[kind] = rows

    def rows_with(self, kind: str) -> int:
        return self.faulty[kind].count if kind in self.faulty else 0

    def holds(self, excuse: Excuse | None) -> bool:
        if excuse is Excuse.PACKING_CUTS:
            # Each cut leaves one of each, so a few odd rows do not excuse many that are truncated.
            fewer, more = sorted((self[Count.BREAKS], self[Count.FRAGMENTS]))
            return bool(self[Count.OPENINGS] and fewer) and more <= _MOST_IMBALANCE * fewer
        if excuse is Excuse.OTHERS_STOP:
            return bool(self[Count.TRAINED_STOPS])
        if excuse is Excuse.OTHERS_ENCODE_ALIKE:
            threshold = foreign.IN_ALL_ROWS if self[Count.STOPS] else foreign.WITH_NO_STOP_TOKEN
            return not threshold.is_met(self[Count.ODDITIES], self[Count.REENCODED_TOKENS])
        return False

    def standing(self) -> dict[str, FaultyRows]:
        """Returns the faults that the rest of the data set neither excuses nor explains."""
        faulty = {kind: rows for kind, rows in self.faulty.items() if not self.holds(KINDS[kind].excuse)}
        if not self[Count.TRAINED_TOKENS] and "trains-nothing" in self.faulty:
            faulty.pop("trains-nothing", None)
            faulty["never-trained"] = self.faulty["trains-nothing"]
        if "foreign-together" in faulty and 2 * self.rows_with("foreign") > faulty["foreign-together"].count:
            del faulty["foreign-together"]  # The rows that show it alone account for the oddities.
        stale = {kind: rows for kind, rows in faulty.items() if KINDS[kind].cause is Cause.STALE_TOKEN_IDS}
        if faulty.keys() & {"answer-cut", "stop-as-padding", "stop-masked", "end-is-no-stop"}:
            faulty.pop("never-stops", None)
        is_mostly_stale = 2 * sum(rows.count for rows in stale.values()) > self[Count.ROWS]
        return stale if is_mostly_stale or "foreign-together" in stale else faulty
