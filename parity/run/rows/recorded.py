"""The trained rows that a snapshot holds. They go through the engine like those of a file."""

import msgspec
from msgspec.structs import replace

from parity.cases.suites import RECORDED
from parity.cases.trained_row import TrainedRow
from parity.compare.changes.listing import TEMPLATES
from parity.compare.inspected import InspectedModel
from parity.engine.batch import RowBatch
from parity.memo import once
from parity.run.baseline.kept_rows import kept_for
from parity.run.baseline.snapshot_file import Trained
from parity.run.baseline.source import snapshot_of
from parity.run.rows.streaming import Rows
from parity.run.session import Session
from parity.storage import digest


def _lines(session: Session) -> list[Trained]:
    # A snapshot that this run records holds only rows that it judges anyway.
    snapshot = None if session.updates_snapshot else snapshot_of(session)
    return (kept_for(snapshot) or snapshot).of_kind(Trained) if snapshot else []


def is_recorded(suite: str) -> bool:
    return suite.startswith(RECORDED)


def recorded_suites(session: Session) -> list[str]:
    return list(dict.fromkeys(RECORDED + line.suite for line in _lines(session)))


def _as_shipped(line: Trained, inspected: InspectedModel, has_trainers_template: bool) -> TrainedRow:
    """Returns a row with the faults that it has for the shipped template and vocabulary."""
    row = (has_trainers_template and line.with_trainers_template) or line.row
    if line.highest_id is None or line.highest_id < inspected.facts.size:
        return row
    return replace(row, withheld=sorted({*(row.withheld or ()), "unknown-id"}))


@once
def recorded_rows(session: Session, suite: str) -> Rows:
    name, snapshot, inspected = suite.removeprefix(RECORDED), snapshot_of(session), session.sides.inspected()
    lines = [line for line in _lines(session) if line.suite == name]
    shipped = digest(inspected.facts.chat_templates)
    is_trainers = snapshot is not None and snapshot.described.digests.get(TEMPLATES) == shipped
    batch = RowBatch(
        kind="trained",
        content=msgspec.json.encode([_as_shipped(line, inspected, is_trainers) for line in lines]),
        files=[],
        numbers=list(range(len(lines))),
        places=[line.place for line in lines],
    )
    return Rows(f"the snapshot's {name}", "trained", iter([batch]))
