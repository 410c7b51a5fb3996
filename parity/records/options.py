"""The options that say how a table becomes training examples."""

from typing import Literal, get_args

import msgspec

from parity.errors import InputError

Mode = Literal["tabular", "grouped", "time-series"]
Route = Literal["ids", "text", "prefill"]
DateOrder = Literal["day-first", "month-first"]
MODES: tuple[Mode, ...] = get_args(Mode)
ROUTES: tuple[Route, ...] = get_args(Route)
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

_USUAL_MAX_SEQUENCES = 10


class TableOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    mode: Mode = "tabular"
    group_by: str | None = None
    order_by: str | None = None
    timestamp: str | None = None
    max_sequences: int | None = None
    route: Route = "ids"
    date_order: DateOrder | None = None

    @property
    def limit(self) -> int | None:
        """The most records, or in grouped mode groups, that one example holds."""
        if self.max_sequences is None and self.mode != "time-series":
            return _USUAL_MAX_SEQUENCES
        return self.max_sequences

    def validate(self) -> None:
        if self.mode == "grouped" and self.group_by is None:
            raise InputError("Grouped mode needs the column to group by. Add --group-by COLUMN.")
        if self.mode == "time-series" and self.timestamp is None:
            raise InputError("A time series needs its time column. Add --timestamp COLUMN.")
        unused = {
            "--group-by": self.group_by is not None and self.mode == "tabular",
            "--order-by": self.order_by is not None and self.mode != "grouped",
            "--timestamp": self.timestamp is not None and self.mode != "time-series",
            "--date-order": self.date_order is not None and self.mode != "time-series",
        }
        for flag, is_unused in unused.items():
            if is_unused:
                raise InputError(f"{flag} has no meaning in {self.mode} mode. Drop it, or change --mode.")
        if self.route == "prefill" and self.mode != "time-series":
            raise InputError(f"Only a time series has a prefill, not {self.mode} mode. Use --route ids.")
        if self.group_by is not None and self.group_by == self.timestamp:
            raise InputError("--group-by and --timestamp name the same column. Name two.")


def infer_mode(group_by: str | None, timestamp: str | None) -> Mode:
    if timestamp is not None:
        return "time-series"
    return "tabular" if group_by is None else "grouped"
