"""Records a snapshot for `parity record`, once the user's rows are known to be usable."""

from collections.abc import Callable
from pathlib import Path

from parity.errors import InputError, NotRunError
from parity.run.baseline import recording
from parity.run.baseline.snapshot_file import Snapshot, write_snapshot
from parity.run.outcome import Outcome
from parity.run.rows import judge_left_out, require_able
from parity.run.rows_in_memory import audit_rows
from parity.run.session import Session
from parity.storage import check_writable


def save_snapshot(session: Session, path: Path, withhold: bool, say: Callable[[str], None]) -> Snapshot:
    check_writable(path)
    raw = [name for name in session.target.own_suites if session.kind_of(name) != "trained"]
    if withhold and raw:
        raise InputError("Only --trained can be stored without its text. Drop --table, --texts and --chats.")
    session.release()
    session.read_own_data()
    for dataset in map(session.dataset, session.target.own_suites):
        for message in (*dataset.notes, *dataset.bad_lines.messages()):
            say(message)
    snapshot = recording.record(session, session.suite_names(), withhold=withhold)
    for name in raw:
        _account_for_rows(session, name, say)
    write_snapshot(snapshot, path)
    return snapshot


def _account_for_rows(session: Session, name: str, say: Callable[[str], None]) -> None:
    """Says what a snapshot lacks of one data set. It must hold as many of the rows as a check must."""
    kind, outcome = session.target.own_suites[name][0], Outcome()
    require_able(session.reference(), kind)
    audit = audit_rows(session, name, outcome)
    if refused := audit.refused:
        say(f"{audit.name}: {refused.count:,} of {audit.rows:,} refused, first at {refused.places[0]}")
    judge_left_out(audit.name, audit.rows, refused.count if refused else 0, audit.bad_lines, outcome)
    if outcome.not_run is not None:
        raise NotRunError(f"No snapshot was written: {outcome.not_run}.")
    if kind == "table" and audit.rows and not recording.frames_of(session, session.suite(name)):
        say(f"{audit.name} does not fit the context, so it has no frames. `parity check` names the rows")
