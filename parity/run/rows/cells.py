"""The user's rows as cells of a run. They are streamed once, and each backend's cell reports its part."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.backends import Loaded
from parity.cases import Chat, Pooled
from parity.cases.suites import Suite
from parity.counting import Counts
from parity.data.discovery import KINDS_WITH_IDS, LOG_KINDS
from parity.engine.checker import CHATS_TO_SIMULATE
from parity.engine.comparing import topic_of
from parity.engine.tally import Answered, Buckets
from parity.errors import NotRunError
from parity.memo import once
from parity.models.kind import GENERATING
from parity.report.schema import Break, LogSummary, TrainedSummary
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.pooling import pooling_comparison
from parity.run.rows import evidence, tables
from parity.run.rows.logged import with_share
from parity.run.rows.streaming import Rows, ScanOptions, open_rows, stream
from parity.run.session import Session
from parity.run.turns import simulate_own_chats

_UNREAD = "the line cannot be read"
_UNCOMPARED = "no backend but the reference was chosen, so the IDs of your rows were compared with nothing"


@once
def own_rows(session: Session, suite: str) -> Rows:
    """Opens one of the target's data sets, which shows what is wrong with it before any backend starts."""
    return open_rows(session, *session.target.own_suites[suite], ScanOptions(cache=False))


_checked = once(stream)


def checked_rows(session: Session, suite: str) -> Rows:
    return _checked(session, own_rows(session, suite))


@dataclass(frozen=True)
class RowsCell(PlannedCell):
    open: Callable[[Session, str], Rows] = own_rows

    needs_every_backend = True

    def run(self, session: Session, outcome: Outcome) -> None:
        session.files.release()
        report_rows(session, _checked(session, self.open(session, self.suite)), self.backend, outcome)


def report_rows(session: Session, rows: Rows, backend: str, outcome: Outcome) -> None:
    tally, reference = rows.tally, session.target.reference
    outcome.notes += rows.contents.notes
    if rows.first is None:
        raise NotRunError(f"{rows.name} holds nothing to check")
    if rows.settings is None:
        raise NotRunError(tally.not_run[reference])
    answered, stopped = tally.answered.get(backend, Answered()), tally.not_run.get(backend)
    stopped = stopped or tally.not_run.get(reference)
    outcome.operations.update(answered.operations)
    outcome.refused += answered.refused
    outcome.data, outcome.rows = rows.kind, _account(rows, answered.rows, backend == reference)
    if rows.kind == "table":
        outcome.profile, outcome.frames = session.sides.profile().name, tally.figures.get("frames", 0)
    side = session.sides.load(backend, reference=backend == reference)
    if backend == reference:
        _judged_by_rules(session, rows, outcome)
    else:
        _compared(session, rows, side, outcome, is_alive=stopped is None)
    if rows.kind == "chats" and stopped is None and session.files.kind() in GENERATING:
        shapes = tally.found(CHATS_TO_SIMULATE).kinds.values()
        chats = [
            (each.sample.case, each.first_place) for each in shapes if isinstance(each.sample.case, Chat)
        ]
        simulate_own_chats(session, side, chats, outcome)
    was_never_asked = backend != reference and not (answered.rows.compared or answered.rows.uncompared)
    if was_never_asked and stopped is None:
        outcome.not_applicable = f"the rows hold no prompt that {backend} can be asked for"
    else:
        outcome.not_run = stopped or outcome.rows.shortfall(rows.name)
    if backend == reference and outcome.not_run is None:
        outcome.not_run = _shortfall_of_a_file(rows)


def _shortfall_of_a_file(rows: Rows) -> str | None:
    """A large file must not make up for a small one. The shards of a folder or a pattern count as one."""
    for name in (str(Path(each)) for each in rows.named if rows.table is None):
        unread = Counts.left_out(_UNREAD, rows.contents.bad_lines_in.get(name, 0))
        counts = rows.tally.files.get(name, Counts()) + unread
        if counts.uncompared and (shortfall := counts.shortfall(name)):
            return shortfall
    return None


def _account(rows: Rows, counts: Counts, is_reference: bool) -> Counts:
    """Accounts for every line that was read, also where it was no row or a backend stopped before it."""
    counts += Counts.left_out("the backend did not run to the end", rows.tally.rows - counts.read)
    # A backend is asked about only some rows with IDs, so there the reference's cell answers for the file.
    is_apart = rows.kind in KINDS_WITH_IDS and not is_reference
    return counts + Counts.left_out(_UNREAD, rows.contents.bad_lines.count, is_apart)


def _judged_by_rules(session: Session, rows: Rows, outcome: Outcome) -> None:
    found = evidence.of_rules(session, rows)
    outcome.evidence += [with_share(rows, each) for each in found] if rows.kind == "requests" else found
    if rows.kind == "table":
        outcome.evidence += tables.table_evidence(session, rows)
    outcome.evidence += evidence.of_unusable_rows(rows)
    if rows.kind == "trained":
        outcome.trained.append(TrainedSummary(**_figures(rows, TrainedSummary)))
    elif rows.kind in LOG_KINDS:
        breaks = [Break(*each) for each in rows.tally.breaks]
        figures = _figures(rows, LogSummary, kind=rows.kind, breaks=breaks, training=rows.training.sources)
        outcome.logs.append(log := LogSummary(**figures))
        if log.counted and not log.prompts:  # So every view calls this cell's result equal counts.
            outcome.operations["count"] = outcome.operations.pop(rows.kind)
    target = session.target
    if rows.kind not in KINDS_WITH_IDS and not (target.under_test or session.files.snapshot() or target.base):
        outcome.notes.append(_UNCOMPARED)


def _figures(rows: Rows, summary: type[LogSummary | TrainedSummary], **given: object) -> dict[str, Any]:
    figures = {name: rows.tally.figures.get(name, 0) for name in summary.__struct_fields__}
    return {**figures, "name": rows.name, "rows": rows.tally.rows, **given}


def _compared(session: Session, rows: Rows, side: Loaded, outcome: Outcome, is_alive: bool) -> None:
    comparison, buckets = comparison_with(session, side), rows.tally.found(topic_of(side.name))
    pooled = {kind: each for kind, each in buckets.kinds.items() if isinstance(each.sample.case, Pooled)}
    others = {kind: each for kind, each in buckets.kinds.items() if kind not in pooled}
    try:
        outcome.evidence += evidence.of_mismatches(comparison, Buckets(others))
        if pooled:
            outcome.evidence += evidence.of_mismatches(pooling_comparison(session, side), Buckets(pooled))
    except NotRunError:
        outcome.evidence += evidence.of_stopped_backend(comparison, buckets)
        raise
    if side.refusal is not None:
        compare_suite(comparison, Suite([], own_data=True), outcome)
    elif is_alive and rows.kind == "table":
        compare_suite(comparison, Suite(tables.prompts(session, rows), own_data=True), outcome)
