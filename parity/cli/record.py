"""`parity record`."""

from pathlib import Path
from typing import Any

import click

from parity.backends import Pool
from parity.cli import flags as shared
from parity.cli.progress import say, say_what_was_left_out
from parity.errors import InputError, NotRunError
from parity.run.baseline import recording
from parity.run.baseline.snapshot_file import Answered, Frame, Trained, write_snapshot
from parity.run.outcome import Outcome
from parity.run.rows import judge_left_out, require_able
from parity.run.rows_in_memory import audit_rows
from parity.run.session import Session
from parity.storage import check_writable
from parity.text import plural, visible


def _account_for_rows(session: Session, name: str) -> None:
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


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", type=shared.PATH, required=True, metavar="SNAPSHOT", help="The file to write."
)
@click.option("--base", metavar="MODEL", help="For an adapter: its base model, if that is not where it says.")
@shared.reference_flag
@shared.remote_code_flag
@shared.suite_flags
@shared.data_flags
@click.option("--withhold-text", is_flag=True, help="Store the rows of --trained without your text.")
def record(model: str, output: Path, **flags: Any) -> None:
    """Save how a model tokenizes here, for `parity check --against` elsewhere.

    Run it in the training image. Your own data, if you give any, is stored in the snapshot.
    """
    check_writable(output)
    if flags["withhold_text"] and any(flags[kind] for kind in ("table", "texts", "chats")):
        raise InputError("Only --trained can be stored without its text. Drop --table, --texts and --chats.")
    with Pool() as pool:
        session = Session(shared.target_from(model, flags), pool)
        session.release()
        session.read_own_data()
        for dataset in map(session.dataset, session.target.own_suites):
            say_what_was_left_out(dataset.notes, dataset.bad_lines)
        snapshot = recording.record(session, session.suite_names(), withhold=flags["withhold_text"])
        for name in session.target.own_suites:
            if session.kind_of(name) != "trained":
                _account_for_rows(session, name)
    write_snapshot(snapshot, output)
    counts = plural(len(snapshot.of_kind(Answered)), "case"), plural(len(snapshot.of_kind(Frame)), "frame")
    rows = f", with {plural(len(snapshot.of_kind(Trained)), 'trained row')}," if flags["trained"] else ""
    click.echo(f"Recorded {counts[0]} and {counts[1]}{rows} in {visible(str(output))}")
