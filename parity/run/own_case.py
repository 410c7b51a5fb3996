"""Compares one case from a test of the user's on each backend."""

from dataclasses import dataclass

from parity.cases import Answer, Case
from parity.cases.suites import Suite
from parity.compare.pair import expected_answers
from parity.report.finding import Finding
from parity.run.comparing import compare_suite, comparison_with
from parity.run.findings import merge_evidence
from parity.run.model_run import ModelRun, run_cell
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.session import Session


@dataclass(frozen=True)
class Judged:
    findings: list[Finding]
    not_run: dict[str, str]
    """Why each backend did not run. The key is `model` where the model is missing."""
    answer: Answer | None
    """The reference's answer, if any backend was compared with it."""


@dataclass(frozen=True)
class _TestCell(PlannedCell):
    case: Case

    def run(self, session: Session, outcome: Outcome) -> None:
        session.files.release()
        session.sides.inspected()
        comparison = comparison_with(session, session.sides.load(self.backend))
        compare_suite(comparison, Suite([self.case], own_data=True), outcome)


def judge_case(model: ModelRun, case: Case) -> Judged:
    session = model.session
    cells = [_TestCell("test", backend, case) for backend in session.target.under_test]
    outcomes = {cell.key: run_cell(cell, session) for cell in cells}
    was_compared = any(outcome.was_answered for outcome in outcomes.values())
    for (_, backend), outcome in outcomes.items() if was_compared else ():
        if not outcome.was_answered and outcome.not_run is None:
            outcome.not_run = f"{backend} cannot answer a {case.operation} case"
    return Judged(
        list(map(model.finding, merge_evidence(outcomes))),
        {
            "model" if each.model_missing else backend: each.not_run
            for (_, backend), each in outcomes.items()
            if each.not_run and not each.refused
        },
        expected_answers(session.sides.reference(), [case])[0] if was_compared else None,
    )
