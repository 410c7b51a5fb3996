"""A scan as an ordinary run: one suite, with a cell for each backend."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from parity.backends import Loaded
from parity.cases.suites import Suite
from parity.data.discovery import KINDS_WITH_IDS, Kind
from parity.errors import NotRunError
from parity.memo import once
from parity.records.frames import NO_LIMIT
from parity.redaction import private
from parity.report import Report
from parity.report.schema import ScanSummary, SpecialText
from parity.run import DataFile, Runner, Target
from parity.run.comparing import compare_suite, comparison_with
from parity.run.logs import report_log
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.rows import judge_rows, note_if_uncompared
from parity.run.session import Session
from parity.run.target import DATA_KEYS
from parity.run.trained import note_if_unasked, report_tally
from parity.run.turns import TURN, play_own_chats
from parity.scan import evidence, lengths, prefilters, tables
from parity.scan.scanner import Scan, ScanOptions, run_scan
from parity.scan.tally import RowBuckets

_ONE_OF_EACH_SHAPE = "a scan plays the turns of one chat of each shape"


@dataclass(frozen=True, eq=False)
class _Request:
    kind: Kind | None
    data: DataFile
    options: ScanOptions


def scan_report(runner: Runner, target: Target, kind: Kind | None, options: ScanOptions) -> Report:
    """Scans the one data set that `target` names. With no `kind`, its first records tell what it holds."""
    ((suite, (_, data)),) = target.own_suites.items()
    planner = partial(_plan_scan, f"scan:{suite.partition(':')[2]}", _Request(kind, data, options))
    # A session would read its own data whole.
    runner.add(replace(target, **{key: [] for key in DATA_KEYS.values()}), planner)
    runner.run(runner.jobs())
    return runner.report()


def _plan_scan(suite: str, request: _Request, session: Session) -> list[PlannedCell]:
    target = session.target
    return [_ScanCell(suite, backend, request) for backend in (target.reference, *target.under_test)]


@once
def _scan(session: Session, request: _Request) -> Scan:
    """Streams the corpus through all the backends at once. Each cell then explains its own part."""
    scan = run_scan(session, request.kind, request.data, request.options)
    request.options.progress("explaining", 1)
    return scan


@dataclass(frozen=True)
class _ScanCell(PlannedCell):
    request: _Request

    def prepare(self, session: Session) -> None:
        _scan(session, self.request)

    def run(self, session: Session, outcome: Outcome) -> None:
        scan, reference = _scan(session, self.request), session.target.reference
        outcome.notes += scan.corpus.contents.notes
        if scan.first is None:
            raise NotRunError(f"{scan.corpus.name} holds nothing to check")
        if scan.settings is None:
            raise NotRunError(scan.tally.not_run[reference])
        outcome.scan = _summary(scan, scan.settings.room)
        outcome.profile = session.profile().name if scan.corpus.kind == "table" else None
        corpus, holds_ids = scan.corpus, scan.corpus.kind in KINDS_WITH_IDS
        operation = "prompt" if holds_ids else scan.first.operation
        outcome.operations[operation] += scan.tally.answered.get(self.backend, 0)
        outcome.refused += scan.tally.refused.get(self.backend, 0)
        stopped = scan.tally.not_run.get(self.backend) or scan.tally.not_run.get(reference)
        if self.backend == reference and corpus.kind == "trained":
            report_tally(session, corpus.name, scan.tally.trained, corpus.contents.bad_lines, outcome)
        elif self.backend == reference and holds_ids:
            report_log(session, corpus.kind, corpus.name, scan.tally.logs, corpus.contents.bad_lines, outcome)
        elif self.backend == reference:
            _audit(session, scan, outcome)
        else:
            _explain(session, scan, session.load(self.backend), outcome, is_alive=stopped is None)
        if holds_ids and stopped is None and outcome.not_run is None:
            note_if_unasked(self.backend, outcome)
        if corpus.kind == "chats" and stopped is None:
            side = session.load(self.backend, reference=self.backend == reference)
            play_own_chats(session, side, evidence.chats_of_each_shape(scan.tally), outcome)
            outcome.notes += [_ONE_OF_EACH_SHAPE] if outcome.operations[TURN] else []
        outcome.not_run = stopped or outcome.not_run


def _audit(session: Session, scan: Scan, outcome: Outcome) -> None:
    if scan.corpus.kind == "table":
        outcome.evidence += tables.table_evidence(session, scan)
    judge_rows(evidence.audit_of(session.inspected(), scan), outcome)
    note_if_uncompared(session.target, outcome)
    outcome.not_run = outcome.not_run or evidence.unjudged_rows(scan.tally)
    outcome.differing = sum(each.count for each in outcome.errors)


def _explain(session: Session, scan: Scan, side: Loaded, outcome: Outcome, is_alive: bool) -> None:
    comparison, buckets = comparison_with(session, side), scan.tally.differing.get(side.name, RowBuckets())
    outcome.differing = buckets.count
    try:
        outcome.evidence += evidence.difference_evidence(comparison, buckets)
    except NotRunError:
        outcome.evidence += evidence.undiagnosed_evidence(comparison, buckets)
        raise
    if side.refusal is not None:
        compare_suite(comparison, Suite([], own_data=True), outcome)
    elif is_alive and scan.corpus.kind == "table":
        compare_suite(comparison, Suite(tables.prompts(session, scan), own_data=True), outcome)


def _summary(scan: Scan, room: int) -> ScanSummary:
    corpus, tally, has_limit = scan.corpus, scan.tally, scan.context != NO_LIMIT
    return ScanSummary(
        source=corpus.name,
        data=corpus.kind if corpus.kind != "table" else corpus.layout([]).options.mode,
        rows=tally.rows,
        groups=tally.groups,
        bad_lines=corpus.contents.bad_lines.count,
        tokens=tally.tokens,
        context=scan.context if has_limit else None,
        room=room if has_limit else None,
        longest=tally.longest,
        too_long=tally.found(lengths.TOO_LONG).count + tally.trained.rows_with("too-long"),
        lengths=lengths.bins(tally, room),
        special_texts=[
            SpecialText(private(text), bucket.count, bucket.first_place)
            for text, bucket in tally.found(prefilters.EACH_SPECIAL_TEXT).kinds.items()
        ],
    )
