"""Finds a run's baseline, and says what it is."""

from pathlib import Path

from parity.compare.invariants import RULES
from parity.memo import once
from parity.report import Baseline
from parity.run import audits
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot_file import Snapshot, Trained, read_snapshot, write_snapshot
from parity.run.outcome import Outcome
from parity.run.session import Session, inspect_model
from parity.run.trained import TrainedRows


@once
def snapshot_of(session: Session) -> Snapshot | None:
    """Reads the target's snapshot, after recording it again if the run was asked to."""
    target = session.target
    if target.against is None:
        return None
    if session.updates_snapshot:
        recorded = record(session, target.pin or session.suite_names(), answers_only=bool(target.pin))
        write_snapshot(recorded, Path(target.against))
    return read_snapshot(Path(target.against))


@once
def recorded_rows(session: Session) -> list[TrainedRows]:
    """Returns the trained rows in the target's snapshot, by data set."""
    snapshot, by_suite = snapshot_of(session), dict[str, list[Trained]]()
    # A snapshot that this run recorded holds the rows that it judges anyway.
    for line in snapshot.of_kind(Trained) if snapshot and not session.updates_snapshot else ():
        by_suite.setdefault(line.suite, []).append(line)
    return [
        TrainedRows(f"the snapshot's {suite}", [each.row for each in lines], [each.place for each in lines])
        for suite, lines in by_suite.items()
    ]


def audit_of_baseline(session: Session) -> tuple[list[str], list[str]] | None:
    """Returns the invariants that the baseline was held to, and the ways in which it broke them."""
    if snapshot := snapshot_of(session):
        if snapshot.header.answers_only:
            return None
        return snapshot.described.checked_invariants, snapshot.described.broken_invariants
    base = session.base()
    if base is None or session.release().served_base is not None:
        return None
    before = inspect_model(session.load(session.inspected().side.name, base, reference=True))
    return list(RULES), audits.broken_rules(audits.audit_model(before, Outcome()))


def describe_baseline(session: Session) -> Baseline | None:
    if base := session.base():
        served = session.release().served_base is not None
        has_snapshot = session.target.against is not None and not session.updates_snapshot
        is_itself = not has_snapshot and base.folder.resolve() == session.model.folder.resolve()
        return Baseline("base-model", base.name, base.digests(), base.revision, served, is_itself)
    snapshot = snapshot_of(session)
    if snapshot is None:
        return None
    return Baseline(
        "snapshot",
        str(session.target.against),
        snapshot.described.files,
        snapshot.header.revision,
        is_itself=session.updates_snapshot,
        answers_only=snapshot.header.answers_only,
    )
