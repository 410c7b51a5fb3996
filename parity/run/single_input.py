"""The plan for one input that the user brings: a string, or a request from a server's log."""

from dataclasses import dataclass

from parity.backends import BackendInfo, Recorded
from parity.cases import Answer, Case, Chat, Encode
from parity.cases.suites import Suite
from parity.compare import Pair
from parity.explain import Comparison, Evidence
from parity.explain.causes.logs import explain_logged_ids
from parity.explain.witness import witness_of
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.session import Session
from parity.severity import Circumstances, Seen
from parity.storage import digest

_SUITE = "input:given"


def plan_input(case: Encode | Chat, logged: list[int] | None, session: Session) -> list[PlannedCell]:
    """Plans one input. `logged` holds the prompt IDs that a server reported, if it is from a log."""
    target, is_bare_text = session.target, logged is None
    plan: list[PlannedCell] = [] if logged is None else [_LogCell(_SUITE, target.reference, case, logged)]
    return plan + [_InputCell(_SUITE, backend, case, is_bare_text) for backend in target.under_test]


@dataclass(frozen=True)
class _InputCell(PlannedCell):
    case: Encode | Chat
    with_round_trip: bool

    def run(self, session: Session, outcome: Outcome) -> None:
        inputs, text = session.suite_inputs(), self.case.input_text
        cases: list[Case] = [self.case]
        if self.with_round_trip and text is not None:
            cases = inputs.round_trips([text])
        compare_suite(comparison_with(session, session.load(self.backend)), Suite(cases, True), outcome)
        if not outcome.was_answered:
            outcome.not_run = f"{self.backend} cannot answer a {self.case.operation} case"


@dataclass(frozen=True)
class _LogCell(PlannedCell):
    case: Encode | Chat
    logged: list[int]

    def run(self, session: Session, outcome: Outcome) -> None:
        session.inspected()
        log = Recorded(BackendInfo("the log", ["encode", "chat"]), [(self.case, Answer(self.logged))])
        comparison = Comparison(Pair(session.reference(), log), session.pool, session.target.load_options)
        mismatches = outcome.count(comparison.pair.ask_both([self.case]))
        if not mismatches:
            return
        (mismatch,) = mismatches
        diagnosis = comparison.named(explain_logged_ids(comparison, mismatch, session.model))
        witness = witness_of(comparison, mismatch)
        outcome.differing = 1
        outcome.evidence.append(
            Evidence(
                diagnosis,
                Circumstances(Seen.MISMATCH, own_data=True),
                1,
                digest([self.case, self.logged]),
                lambda: (diagnosis, witness),
                (comparison.reference, log),
            )
        )
