"""The plans for what the user brings to `parity repro`: a string, or a server's log."""

from dataclasses import dataclass

from parity.cases.suites import Suite
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.rows.cells import RowsCell
from parity.run.session import Session

_SUITE = "input:given"


def plan_text(text: str, session: Session) -> list[PlannedCell]:
    return [_TextCell(_SUITE, backend, text) for backend in session.target.under_test]


def plan_log(session: Session) -> list[PlannedCell]:
    """Plans the one log that the target names."""
    (suite,) = session.target.own_suites
    return [_LogCell(suite, backend) for backend in (session.target.reference, *session.target.under_test)]


@dataclass(frozen=True)
class _TextCell(PlannedCell):
    text: str

    def run(self, session: Session, outcome: Outcome) -> None:
        suite = Suite(session.suites.inputs().round_trips([self.text]), True)
        compare_suite(comparison_with(session, session.sides.load(self.backend)), suite, outcome)
        if not outcome.was_answered:
            outcome.not_run = f"{self.backend} cannot encode a text"


@dataclass(frozen=True)
class _LogCell(RowsCell):
    def run(self, session: Session, outcome: Outcome) -> None:
        super().run(session, outcome)
        if outcome.not_applicable and outcome.data == "requests":
            outcome.not_run = outcome.not_applicable
