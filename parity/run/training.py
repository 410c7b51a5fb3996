"""Gathers what a run knows of training, for its logged requests to be compared with."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from parity.cases import Chat
from parity.cases.contract import Contract
from parity.data import ReadOptions
from parity.data.discovery import find_sources
from parity.data.kinds import guess_kind
from parity.data.remote import is_url
from parity.errors import InputError
from parity.inputs.contract import contract_of_chats
from parity.memo import once
from parity.run.baseline.snapshot_file import Answered
from parity.run.baseline.source import snapshot_of
from parity.run.contract import recorded_contract
from parity.run.options import given
from parity.run.rows.cells import checked_rows, own_rows
from parity.run.rows.streaming import Rows, Training
from parity.run.session import Session

TRAINING_KINDS = ("chats", "trained")


def are_requests(files: Sequence[str], flags: Mapping[str, Any]) -> bool:
    """Tells whether the files of a scan are a log. A pipe can be read only once, so it is not looked at."""
    if not files or any(each == "-" or is_url(each) or Path(each).is_fifo() for each in files):
        return False
    options = ReadOptions(**given(flags, ReadOptions.__struct_fields__))
    with suppress(InputError):  # The scan itself meets the same error.
        return guess_kind(find_sources(files, options), options) == "requests"
    return False


def with_training(session: Session, rows: Rows) -> Rows:
    """Logged requests wait until the chats and the trained rows have been streamed."""
    if rows.kind == "requests":
        rows.training = _training(session)
    return rows


def rows_with_training(session: Session, suite: str) -> Rows:
    return with_training(session, own_rows(session, suite))


@once
def with_snapshot(session: Session) -> Session:
    """A scan's own session looks for no snapshot, since only a log is compared with one."""
    return session if session.files.snapshot() else Session(session.target, session.pool, finds_snapshot=True)


@once
def _training(session: Session) -> Training:
    suites = [name for name, (kind, _) in session.target.own_suites.items() if kind in TRAINING_KINDS]
    streamed = [checked_rows(session, name) for name in suites]
    shown = {each.name: each.tally.contract for each in streamed if each.tally.contract.shown}
    is_sample = False
    finder = with_snapshot(session)
    file = None if session.updates_snapshot else finder.files.snapshot()
    if file and (snapshot := snapshot_of(finder)):
        cases = (line.case for line in snapshot.of_kind(Answered) if line.suite.startswith("chats:"))
        chats = contract_of_chats(
            session.sides.inspected(), [each for each in cases if isinstance(each, Chat)]
        )
        if (recorded := recorded_contract(snapshot) + chats).shown:
            origin = snapshot.header.origin
            is_sample = not shown and (origin is None or origin.kind == "callback")
            shown[file.name] = recorded
    return Training(Contract.joined(shown.values()), list(shown), is_sample)
