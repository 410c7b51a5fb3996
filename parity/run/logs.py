"""The steps of a run that concern logged requests and rollouts, which `check`, `scan` and `repro` share."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from parity.backends import BackendInfo, Loaded, Recorded
from parity.cases import Answer, Case, case_key
from parity.cases.logged import LogRow
from parity.cases.suites import Suite
from parity.compare import Mismatch, Pair
from parity.data import BadLines, Dataset
from parity.data.discovery import Kind
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence
from parity.explain.causes.logs import another_vocabulary, explain_logged_ids
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import witness_of
from parity.fingerprints import Fingerprints
from parity.logs.evidence import log_evidence, what_was_not_compared, why_nothing_is_shown
from parity.logs.judge import LogFacts, LogJudge
from parity.logs.tally import Count, DifferingPrompt, LogTally
from parity.memo import once
from parity.report.schema import LogSummary
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.rows import judge_left_out
from parity.run.session import Session
from parity.run.trained import note_if_unasked
from parity.run.turns import bridges_of
from parity.severity import Circumstances, Seen

OPERATION = "logged"
"""What a cell counts a judged prompt, output or turn as."""
LOG = "the log"


@once
def log_facts(session: Session, kind: str) -> LogFacts:
    inspected, bridges = session.inspected(), bridges_of(session) if kind == "rollouts" else []
    return LogFacts(
        inspected.stops().ids,
        bool(bridges) and all(each.before_text.lstrip(" ").startswith("\n") for each in bridges),
        inspected.facts.prints_date,
    )


@once
def log_judge(session: Session, kind: str) -> LogJudge:
    return LogJudge(session.reference(), log_facts(session, kind))


@once
def _judged(session: Session, suite: str) -> tuple[LogTally, Suite]:
    data: Dataset[list[LogRow]] = session.dataset(suite)
    tally, cases, origins = LogTally(), list[Case](), dict[bytes, str]()
    asked = log_judge(session, session.kind_of(suite)).judge(
        data.items, data.place, session.reference(), tally
    )
    for number, of_row in enumerate(asked):
        for case in of_row:
            if (key := case_key(case)) not in origins:
                origins[key] = data.place(number)
                cases.append(case)
    return tally, Suite(cases, True, origins=origins)


def check_log(session: Session, suite: str, side: Loaded, outcome: Outcome) -> None:
    """The log is held against the reference, and every other backend must serve its requests alike."""
    (tally, requests), data = _judged(session, suite), session.dataset(suite)
    outcome.notes += data.notes
    if side is session.reference():
        report_log(session, session.target.own_suites[suite][0], data.name, tally, data.bad_lines, outcome)
    else:
        compare_suite(comparison_with(session, side), requests, outcome)
        note_if_unasked(side.name, outcome)


def report_log(
    session: Session,
    kind: Kind,
    name: str,
    tally: LogTally,
    bad_lines: BadLines,
    outcome: Outcome,
) -> None:
    evidence = log_evidence(
        tally, log_judge(session, kind), session.reference(), partial(_explained, session)
    )
    outcome.evidence += evidence
    outcome.differing += sum(rows.count for rows in tally.faulty.values())
    judged = (Count.PROMPTS, Count.OUTPUTS, Count.TURNS, Count.SEQUENCES)
    outcome.operations[OPERATION] += sum(map(tally.__getitem__, judged))
    outcome.notes += what_was_not_compared(name, tally)
    numbers = {field: tally[Count(field)] for field in LogSummary.__struct_fields__ if field in list(Count)}
    outcome.logs.append(LogSummary(name=name, kind=kind, breaks=tally.breaks, **numbers))
    judge_left_out(name, tally[Count.ROWS], 0, bad_lines, outcome)
    outcome.not_run = outcome.not_run or why_nothing_is_shown(name, tally) or _mostly_text(name, tally)


def _mostly_text(name: str, tally: LogTally) -> str | None:
    without_ids = tally[Count.ROWS_OF_TEXT] + tally[Count.PROMPTS_WITHOUT_IDS]
    if 2 * without_ids <= max(tally[Count.ROWS], tally[Count.PROMPTS] + without_ids):
        return None
    return f"most rows of {name} hold no prompt's IDs. Log them in every row, or check those rows alone"


def _explained(session: Session, prompt: DifferingPrompt, place: str) -> list[Evidence]:
    log = Recorded(BackendInfo(LOG, ["encode", "chat", "ids"]), [(prompt.case, Answer(prompt.logged))])
    comparison = Comparison(Pair(session.reference(), log), session.pool, session.target.load_options)
    mismatch = Mismatch(prompt.case, comparison.pair.expected(prompt.case), Answer(prompt.logged))
    witness, guess = (
        witness_of(comparison, mismatch, place),
        explain_logged_ids(comparison, mismatch, session.model),
    )
    better = [] if guess.proof else list(_as_a_backend_shows(session, mismatch))
    foreign = None if guess.proof else another_vocabulary(comparison, mismatch)
    found: list[Evidence] = []
    for diagnosis in map(comparison.named, better or [foreign or guess]):
        evidence = Evidence(
            diagnosis,
            Circumstances(Seen.MISMATCH, own_data=True),
            Fingerprints(1),
            partial(lambda *shown: shown, diagnosis, witness),
            (comparison.reference, log),
            "same-answer",
        )
        found.append(evidence)
    return found


def _as_a_backend_shows(session: Session, mismatch: Mismatch) -> Iterator[Diagnosis]:
    """A log cannot be asked again. A backend that gives the logged IDs can, and so proves their cause."""
    for name in session.target.under_test:
        with suppress(NotRunError):
            side = session.load(name)
            if side.can(mismatch.case) and side.ask(mismatch.case).ids == mismatch.actual.ids:
                comparison = comparison_with(session, side)
                yield from map(comparison.named, diagnose(comparison, mismatch))
                return
