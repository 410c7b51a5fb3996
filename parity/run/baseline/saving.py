"""Records a snapshot for `parity record`, once the user's rows are known to be usable."""

from collections.abc import Callable
from pathlib import Path

from parity.cases import Case, Encode
from parity.cases.suites.own_data import as_chat
from parity.counting import Counts
from parity.data.texts import whole_text
from parity.errors import InputError, NotRunError
from parity.run.baseline import recording
from parity.run.baseline.snapshot_file import Snapshot, write_snapshot
from parity.run.session import Session
from parity.storage import check_writable


def save_snapshot(session: Session, path: Path, withhold: bool, say: Callable[[str], None]) -> Snapshot:
    check_writable(path)
    raw = [name for name in session.target.own_suites if session.suites.kind_of(name) != "trained"]
    if withhold and raw:
        raise InputError("Only --trained can be stored without its text. Drop --table, --texts and --chats.")
    session.files.release()
    for name in session.target.own_suites:
        dataset = session.suites.dataset(name)
        session.suites.layout(name) if session.suites.kind_of(name) == "table" else None
        for message in (*dataset.notes, *dataset.bad_lines.messages()):
            say(message)
    snapshot = recording.record(session, session.suites.names(), withhold=withhold)
    for name in raw:
        _account_for_rows(session, name, say)
    write_snapshot(snapshot, path)
    return snapshot


def _account_for_rows(session: Session, name: str, say: Callable[[str], None]) -> None:
    """Says what a snapshot lacks of one data set. It must hold as many of the rows as a check must."""
    kind, data, reference = (
        session.suites.kind_of(name),
        session.suites.dataset(name),
        session.sides.reference(),
    )
    if kind == "table":
        cases: list[Case] = list(map(Encode, session.suites.layout(name).records))
    else:
        cases = [as_chat(each) if kind == "chats" else Encode(whole_text(each)) for each in data.items]
    if not all(map(reference.can, cases)):
        raise NotRunError(f"{reference.name} has no `{cases[0].operation}`, so choose another reference")
    refused = [row for row, answer in enumerate(reference.answer(cases)) if answer.is_refusal]
    if refused:
        say(f"{data.name}: {len(refused):,} of {len(cases):,} refused, first at {data.place(refused[0])}")
    counts = Counts.of(len(cases) - len(refused)) + Counts.left_out("the reference refuses it", len(refused))
    counts += Counts.left_out("the line cannot be read", data.bad_lines.count)
    if counts.read and (reason := counts.shortfall(data.name)):
        raise NotRunError(f"No snapshot was written: {reason}.")
    if kind == "table" and cases and not recording.frames_of(session, session.suites.build(name)):
        say(f"{data.name} does not fit the context, so it has no frames. `parity check` names the rows")
