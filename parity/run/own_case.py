"""One case from a test of the user's, on each backend."""

from dataclasses import dataclass

from parity.cases import Answer, Case
from parity.cases.suites import Suite
from parity.compare.pair import expected_answers
from parity.explain import Finding
from parity.run.findings import group_evidence
from parity.run.model_report import Reporter
from parity.run.outcome import Outcome


@dataclass(frozen=True)
class Judged:
    findings: list[Finding]
    not_run: dict[str, str]
    """The reasons, by backend; under `model` where that is missing."""
    answer: Answer | None
    """The reference's, if any backend was compared with it."""


def judge_case(reporter: Reporter, case: Case) -> Judged:
    cells, outcomes = reporter.cells, dict[str, Outcome]()
    for backend in cells.target.under_test:
        outcomes[backend] = outcome = Outcome()
        with cells.noting_what_stops(outcome, own_data=True):
            cells.session.release()
            cells.session.subject()
            cells.compare(cells.scene(cells.session.load(backend)), Suite([case], own_data=True), outcome)
    groups = group_evidence((("test", name), outcome.evidence) for name, outcome in outcomes.items())
    was_compared = any(outcome.operations for outcome in outcomes.values())
    return Judged(
        list(map(reporter.finding, groups)),
        {
            "model" if each.model_missing else name: each.not_run
            for name, each in outcomes.items()
            if each.not_run
        },
        expected_answers(cells.session.reference(), [case])[0] if was_compared else None,
    )
