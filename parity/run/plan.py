"""A plan lists every cell before any runs, so whatever stops a cell leaves it in the report as not run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from parity.run.outcome import Outcome
from parity.run.session import Session

CellKey = tuple[str, str]
"""The names of a suite and of a backend."""


@dataclass(frozen=True)
class PlannedCell:
    """One suite on one backend, as a plain value. What several cells share is kept by the session."""

    suite: str
    backend: str

    needs_every_backend: ClassVar[bool] = False
    """It waits for the slowest backend to start, so it runs after the cells that do not."""

    asks_only_probes: ClassVar[bool] = False
    """It reads none of the user's data, whatever the run was given, so its answers may be cached."""

    @property
    def key(self) -> CellKey:
        return self.suite, self.backend

    def prepare(self, session: Session) -> None:
        """Does work that must run in the caller's thread, where Ctrl-C arrives, before any cell starts."""

    def read_ahead(self, session: Session) -> None:
        """Reads files that `run` will need. That takes no backend, so it comes before any `work_ahead`."""

    def work_ahead(self, session: Session) -> None:
        """Does work that the session keeps and `run` will need, while the backends are still starting."""

    def run(self, session: Session, outcome: Outcome) -> None:
        """Fills in the outcome as it goes, so that what was found before a failure is kept."""
        raise NotImplementedError


Planner = Callable[[Session], list[PlannedCell]]
