"""`parity scan` as an ordinary run: one data set, with a cell for each backend, and a cache."""

from dataclasses import dataclass, field
from functools import partial

from parity.cases.suites import BASELINE
from parity.data.discovery import Kind
from parity.engine import lengths
from parity.engine.checker import SPECIAL_TEXTS
from parity.errors import InputError
from parity.memo import once
from parity.records.frames import NO_LIMIT
from parity.redaction import private
from parity.report import Report
from parity.report.schema import LengthBin, ScanSummary, SpecialText
from parity.run.check import BaselineCell
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.rows.cells import RowsCell, report_rows
from parity.run.rows.streaming import Rows, ScanOptions, open_rows, start_backends, stream
from parity.run.runner import Runner
from parity.run.session import Session
from parity.run.target import Target
from parity.run.training import with_snapshot, with_training


def scan_report(runner: Runner, target: Target, kind: Kind | None, options: ScanOptions) -> Report:
    """Scans the one data set that `target` names. With no `kind`, its first records tell what it holds."""
    runner.add(target, partial(_plan, kind, options))
    runner.run(runner.jobs())
    return runner.report()


def _plan(kind: Kind | None, options: ScanOptions, session: Session) -> list[PlannedCell]:
    target = session.target
    suite, backends = _scanned_suite(target), (target.reference, *target.under_test)
    name = f"scan:{suite.partition(':')[2]}"
    of_training: list[PlannedCell] = [
        RowsCell(each, backend) for each in target.own_suites if each != suite for backend in backends
    ]
    has_snapshot = session.files.is_available() and with_snapshot(session).files.snapshot()
    if has_snapshot and _scanned(session, kind, options).kind == "requests":
        of_training.append(_SnapshotCell(BASELINE, target.reference))
    return [*(_ScanCell(name, backend, kind, options) for backend in backends), *of_training]


def _scanned_suite(target: Target) -> str:
    """Logged requests may come with the chats or the trained rows that they are compared with."""
    return max(target.own_suites, key=lambda name: target.own_suites[name][0] == "requests")


@once
def _scanned(session: Session, kind: Kind | None, options: ScanOptions) -> Rows:
    target = session.target
    _, data = target.own_suites[_scanned_suite(target)]
    session.files.release()
    start_backends(session, [target.reference, *target.under_test])
    options.progress("reading", 0)
    rows = open_rows(session, kind, data, options)
    if target.against and rows.kind != "requests":
        raise InputError("A scan compares only logged requests with a snapshot. Leave out --against.")
    rows = stream(session, with_training(session, rows), options)
    options.progress("explaining", 1)
    return rows


@dataclass(frozen=True)
class _ScanCell(PlannedCell):
    kind: Kind | None
    options: ScanOptions = field(repr=False)

    def prepare(self, session: Session) -> None:
        _scanned(session, self.kind, self.options)

    def run(self, session: Session, outcome: Outcome) -> None:
        rows = _scanned(session, self.kind, self.options)
        outcome.scan = _summary(rows)
        report_rows(session, rows, self.backend, outcome)


@dataclass(frozen=True)
class _SnapshotCell(BaselineCell):
    """A log is compared with the model's files, which stand for training only if they are as recorded."""

    def work_ahead(self, session: Session) -> None:
        pass

    def run(self, session: Session, outcome: Outcome) -> None:
        super().run(with_snapshot(session), outcome)


def _summary(rows: Rows) -> ScanSummary | None:
    if rows.settings is None:
        return None
    tally, context, room = rows.tally, rows.settings.use.context, rows.settings.room
    bins = [LengthBin(*each) for each in lengths.bins(tally, room)]
    return ScanSummary(
        source=rows.name,
        data=rows.table.mode if rows.table else rows.kind,  # type: ignore[arg-type]
        rows=tally.rows,
        groups=tally.figures.get("groups", 0),
        bad_lines=rows.contents.bad_lines.count,
        tokens=tally.figures.get(lengths.ALL_TOKENS, 0),
        context=None if context == NO_LIMIT else context,
        room=None if context == NO_LIMIT else room,
        longest=tally.longest,
        too_long=sum(each.count for each in bins if each.least > room),
        lengths=bins,
        special_texts=[
            SpecialText(private(text), bucket.fingerprints.count, bucket.first_place)
            for text, bucket in tally.found(SPECIAL_TEXTS).kinds.items()
        ],
    )
