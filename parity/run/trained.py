"""The steps of a run that concern trained rows, which `check`, `record` and `scan` share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from parity.backends import Loaded
from parity.cases import Case, case_key
from parity.cases.suites import Suite
from parity.cases.trained_row import TrainedRow
from parity.data import BadLines
from parity.errors import InputError
from parity.memo import once
from parity.models import Profile
from parity.report.schema import TrainedSummary
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.rows import judge_left_out
from parity.run.session import Session
from parity.trained.conventions import Conventions
from parity.trained.evidence import trained_evidence, what_was_not_compared
from parity.trained.judge import Count, Judgement, judge_rows
from parity.trained.tally import TrainedTally
from parity.trained.withholding import without_text

OPERATION = "trained"
"""What a cell counts a judged row as."""
_ROWS_AT_A_TIME = 500


@dataclass(frozen=True, eq=False)
class TrainedRows:
    """A data set's rows, held in memory."""

    name: str
    rows: Sequence[TrainedRow]
    places: Sequence[str]
    bad_lines: BadLines = field(default_factory=BadLines)


@once
def own_rows(session: Session, suite: str) -> TrainedRows:
    dataset = session.dataset(suite)
    places = list(map(dataset.place, range(len(dataset.items))))
    return TrainedRows(dataset.name, dataset.items, places, dataset.bad_lines)


def frame_profile(session: Session) -> Profile | None:
    """Returns the profile by which frames are recognised. A model with no EOS has none."""
    if session.target.profile is None:
        with suppress(InputError):
            return session.profile()
        return None
    return session.profile()


@once
def conventions_of(session: Session) -> Conventions:
    return Conventions(
        session.inspected(), session.reference(), frame_profile(session), session.context_of("texts")
    )


def judgements_of(session: Session, rows: Sequence[TrainedRow]) -> Iterator[Judgement]:
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        yield from judge_rows(
            rows[start : start + _ROWS_AT_A_TIME], conventions_of(session), session.reference()
        )


@once
def _judged(session: Session, data: TrainedRows) -> tuple[TrainedTally, Suite]:
    tally, cases, origins = TrainedTally(), list[Case](), dict[bytes, str]()
    for row, place, judgement in zip(data.rows, data.places, judgements_of(session, data.rows), strict=True):
        tally.add_row(row, place, judgement)
        for case in judgement.cases:
            if (key := case_key(case)) not in origins:
                origins[key] = place
                cases.append(case)
    return tally, Suite(cases, True, origins=origins)


def check_trained(session: Session, data: TrainedRows, side: Loaded, outcome: Outcome) -> None:
    """The rows are held against the reference's prompts, and every other backend must serve the same."""
    tally, prompts = _judged(session, data)
    if side is session.reference():
        report_tally(session, data.name, tally, data.bad_lines, outcome)
    else:
        compare_suite(comparison_with(session, side), prompts, outcome)


def report_tally(
    session: Session, name: str, tally: TrainedTally, bad_lines: BadLines, outcome: Outcome
) -> None:
    evidence = trained_evidence(tally, conventions_of(session), session.reference())
    outcome.evidence += evidence
    outcome.differing += max((each.count for each in evidence if each.severity == "error"), default=0)
    outcome.operations[OPERATION] += tally[Count.ROWS] - tally[Count.REFUSED]
    outcome.notes += what_was_not_compared(name, tally)
    outcome.trained.append(
        TrainedSummary(
            name=name,
            rows=tally[Count.ROWS],
            with_source=tally[Count.WITH_SOURCE],
            without_source=tally[Count.ROWS] - tally[Count.WITH_SOURCE],
            withheld=tally[Count.WITHHELD],
            prompts=tally[Count.PROMPTS],
            tokens=tally[Count.TOKENS],
            trained_tokens=tally[Count.TRAINED_TOKENS],
        )
    )
    judge_left_out(name, tally[Count.ROWS], tally[Count.REFUSED], bad_lines, outcome)


def note_if_unasked(backend: str, outcome: Outcome) -> None:
    if not (any(outcome.operations.values()) or outcome.refused):
        outcome.not_applicable = f"the rows hold no prompt that {backend} can be asked for"


def withheld(session: Session, rows: Sequence[TrainedRow]) -> list[TrainedRow]:
    """Judges the rows while they still have their text, and returns them without it."""
    model = conventions_of(session)
    return [without_text(*each, model) for each in zip(rows, judgements_of(session, rows), strict=True)]
