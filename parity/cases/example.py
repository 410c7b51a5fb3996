"""An input with what each side made of it, as reports and repro files store it."""

from typing import Any

import msgspec

from parity.cases import Answer, Case
from parity.cases.completion import Completion
from parity.cases.logged import LoggedOutput, LoggedPrompt, LoggedTurns
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.table_probe import TableProbe
from parity.cases.trained_row import TrainedRow

ExampleInput = (
    Case | TableProbe | TrainedRow | Completion | SimulatedTurn | LoggedPrompt | LoggedOutput | LoggedTurns
)


class SideResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one side made of the input."""

    name: str
    ids: list[int] | None = None
    pieces: list[str] | None = None
    bytes: list[str] | None = None
    """For each ID, the bytes that it stands for, in hex."""
    text: str | None = None
    error: str | None = None
    mask: list[int] | None = None
    message: dict[str, Any] | None = None
    images: dict[str, list[list[int | float]]] | None = None

    def as_answer(self) -> Answer:
        return Answer(
            self.ids, self.text, self.error, mask=self.mask, message=self.message, images=self.images
        )


class Example(msgspec.Struct, frozen=True, omit_defaults=True):
    """The smallest input that shows a finding, with what each side made of it."""

    case: ExampleInput | None = None
    text: str | None = None
    """The input, where it is text."""
    sides: list[SideResult] = []
    position: int | None = None
    """Where the sides first differ, in IDs or in characters."""
    values: dict[str, Any] = {}
    """For metadata: the values that conflict, by where each stands."""
    origin: str | None = None
    """The file and row of the user's data that it was shrunk from."""
    redacted: bool = False
