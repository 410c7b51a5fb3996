"""`parity record`."""

from pathlib import Path
from typing import Any

import click

from parity.backends import Pool
from parity.cli import flags as shared
from parity.cli.running import say
from parity.run.baseline.saving import save_snapshot
from parity.run.baseline.snapshot_file import Answered, Frame, Trained
from parity.run.session import Session
from parity.text import plural, visible


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", type=shared.PATH, required=True, metavar="SNAPSHOT", help="The file to write."
)
@click.option(
    "--base",
    metavar="MODEL",
    help="For an adapter: its base model, to override the one in adapter_config.json.",
)
@shared.reference_flag
@shared.remote_code_flag
@shared.suite_flags
@shared.data_flags
@click.option("--keep-text", is_flag=True, help="Store your text too in the rows of --trained.")
@click.option("--withhold-text", is_flag=True, help="Refuse to store any of your text.")
def record(model: str, output: Path, **flags: Any) -> None:
    """Save a snapshot of how a model tokenizes, for `parity check --against`.

    Run it on the trainer's checkpoint, in the environment that trained it. The rows of --trained are stored
    without your text. With --texts, --chats, --table or --keep-text the file holds your text: only you can
    read it, and it is not written into a model's folder.
    """
    with Pool() as pool:
        session = Session(shared.target_from(model, flags), pool)
        snapshot = save_snapshot(
            session, output, say, keep_text=flags["keep_text"], withhold_text=flags["withhold_text"]
        )
    counts = plural(len(snapshot.of_kind(Answered)), "case"), plural(len(snapshot.of_kind(Frame)), "frame")
    rows = f", with {plural(len(snapshot.of_kind(Trained)), 'trained row')}," if flags["trained"] else ""
    click.echo(f"Recorded {counts[0]} and {counts[1]}{rows} in {visible(str(output))}")
