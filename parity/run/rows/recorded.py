"""The trained rows that a snapshot holds. They go through the engine like those of a file."""

import msgspec

from parity.compare.changes.listing import TEMPLATES
from parity.engine.batch import RowBatch
from parity.memo import once
from parity.run.baseline.kept_rows import kept_for
from parity.run.baseline.snapshot_file import Trained
from parity.run.baseline.source import snapshot_of
from parity.run.rows.streaming import Rows
from parity.run.session import Session
from parity.storage import digest

_PREFIX = "snapshot:"


def _lines(session: Session) -> list[Trained]:
    # A snapshot that this run records holds only rows that it judges anyway.
    snapshot = None if session.updates_snapshot else snapshot_of(session)
    return (kept_for(snapshot) or snapshot).of_kind(Trained) if snapshot else []


def is_recorded(suite: str) -> bool:
    return suite.startswith(_PREFIX)


def recorded_suites(session: Session) -> list[str]:
    return list(dict.fromkeys(_PREFIX + line.suite for line in _lines(session)))


@once
def recorded_rows(session: Session, suite: str) -> Rows:
    name = suite.removeprefix(_PREFIX)
    lines = [line for line in _lines(session) if line.suite == name]
    snapshot, shipped = snapshot_of(session), digest(session.sides.inspected().facts.chat_templates)
    is_trainers = snapshot is not None and snapshot.described.digests.get(TEMPLATES) == shipped
    batch = RowBatch(
        kind="trained",
        content=msgspec.json.encode(
            [(is_trainers and line.with_trainers_template) or line.row for line in lines]
        ),
        files=[],
        numbers=list(range(len(lines))),
        places=[line.place for line in lines],
    )
    return Rows(f"the snapshot's {name}", "trained", iter([batch]))
