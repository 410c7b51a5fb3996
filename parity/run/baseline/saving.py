"""Saves a snapshot for `parity record` and `--parity-update`, unless that would lose or publish something."""

from collections.abc import Callable, Sequence
from pathlib import Path

from parity.cases import Case, Encode
from parity.cases.suites.own_data import as_chat
from parity.counting import Counts
from parity.data.discovery import LOG_KINDS
from parity.data.texts import whole_text
from parity.errors import InputError, NotRunError
from parity.models.files import SNAPSHOT, weights_among
from parity.run.baseline import recording
from parity.run.baseline.snapshot_file import Snapshot, Trained, read_snapshot, write_snapshot
from parity.run.session import Session
from parity.run.suites import RUN_SUITE
from parity.storage import check_writable, is_stream


def save_snapshot(
    session: Session, path: Path, say: Callable[[str], None], *, keep_text: bool, withhold_text: bool
) -> Snapshot:
    check_writable(path)
    raw = [name for name in session.target.own_suites if session.suites.kind_of(name) != "trained"]
    if withhold_text and keep_text:
        raise InputError("--keep-text and --withhold-text contradict each other. Drop one.")
    if withhold_text and raw:
        raise InputError("Only --trained can be stored without its text. Drop --table, --texts and --chats.")
    session.files.release()
    suites = session.suites.names()
    if (session.target.trained or withhold_text) and not (raw or keep_text):
        suites = [name for name in suites if name != RUN_SUITE]  # It holds the names of the user's columns.
    holds_text = _checked_destination(session, suites, path, keep_text)
    for name in session.target.own_suites:
        dataset = session.suites.dataset(name)
        if session.suites.kind_of(name) == "table":
            session.suites.layout(name)  # It raises if the table cannot be arranged.
        for message in (*dataset.notes, *dataset.bad_lines.messages()):
            say(message)
    snapshot = recording.record(session, suites, withhold=not keep_text)
    for name in raw:
        _account_for_rows(session, name, say)
    write_snapshot(snapshot, path, holds_text)
    return snapshot


def update_snapshot(session: Session, path: Path) -> None:
    """Records a suite file's snapshot again."""
    pin = session.target.pin
    suites = pin or session.suites.names()
    holds_text = _checked_destination(session, suites, path, keep_text=False)
    write_snapshot(recording.record(session, suites, answers_only=bool(pin)), path, holds_text)


def _checked_destination(session: Session, suites: Sequence[str], path: Path, keep_text: bool) -> bool:
    """Refuses a path at which a record would be lost or text published. Returns whether there is text."""
    if _is_a_record_of_training(path):
        raise InputError(
            f"{path} records a training run, and could not be made again from the model, so it is not "
            "overwritten. Name another file. To let a change pass, use `parity accept`."
        )
    kinds = set(map(session.suites.kind_of, suites)) - {None, *LOG_KINDS}
    holds_text = RUN_SUITE in suites or bool(kinds if keep_text else kinds - {"trained"})
    folder = path.parent.resolve()
    is_with_a_model = (
        path.name == SNAPSHOT
        or folder.is_relative_to(session.files.found().folder.resolve())
        or weights_among(each.name for each in folder.glob("*"))
    )
    if holds_text and is_with_a_model:
        raise InputError(
            f"This snapshot would hold your text, and {path} would be published with a model. Write it "
            f"outside the model's folder, under another name than {SNAPSHOT}, and pass it with --against."
        )
    return holds_text


def _is_a_record_of_training(path: Path) -> bool:
    if is_stream(path) or not path.is_file():
        return False
    try:
        snapshot = read_snapshot(path)
    except InputError:  # A later release may have written it.
        return path.name == SNAPSHOT
    origin, has_rows = snapshot.header.origin, bool(snapshot.of_kind(Trained))
    if origin is None:
        return has_rows or path.name == SNAPSHOT
    return origin.kind in ("callback", "checkpoint") or (has_rows and origin.kind == "folder")


def _account_for_rows(session: Session, name: str, say: Callable[[str], None]) -> None:
    """Says what a snapshot lacks of one data set. It must hold as many of the rows as a check must."""
    kind, data = session.suites.kind_of(name), session.suites.dataset(name)
    reference = session.sides.reference()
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
