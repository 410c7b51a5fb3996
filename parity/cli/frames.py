"""`parity frames`."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from parity.backends import Pool
from parity.cli import flags as shared
from parity.cli.running import progress_bar, say, say_what_was_left_out
from parity.cli.scan import work_flags
from parity.errors import InputError
from parity.records import build_frames, generation_prompts
from parity.records.frames import FRAMES_VERSION
from parity.redaction import is_redacting
from parity.run.rows.streaming import ScanOptions
from parity.run.session import Session
from parity.storage import check_writable, write_atomically
from parity.text import plural


def _write_parquet(session: Session, output: Path, flags: shared.Flags) -> None:
    from parity.run.rows.frames import write_frames

    with progress_bar() as progress:
        options = ScanOptions(flags["workers"], cache=not flags["no_cache"], progress=progress, say=say)
        corpus, count = write_frames(session, session.target.tables[0], output, options)
    say_what_was_left_out(corpus.contents.notes, corpus.contents.bad_lines)
    say(f"wrote {plural(count, 'example')} to {output}")


@click.command()
@click.argument("model")
@shared.table_flag
@shared.table_flags
@shared.reading_flags
@shared.reference_flag
@shared.remote_code_flag
@work_flags
@click.option(
    "-o",
    "--output",
    type=shared.PATH,
    metavar="FILE",
    help=(
        "Write to this file instead of stdout. A .parquet file gets only the training examples, for a table "
        "of any size."
    ),
)
def frames(model: str, output: Path | None, **flags: Any) -> None:
    """Tokenize a table, and print its training examples and generation prompts as JSON."""
    if not flags["table"]:
        raise InputError("This command needs a table. Name one with --table.")
    if output is not None:
        check_writable(output)
    elif is_redacting():
        raise InputError(
            "The output quotes your rows, which are hidden in CI and under --redact. Add -o FILE, or "
            "--show-text."
        )
    with Pool() as pool:
        session = Session(shared.target_from(model, flags), pool)
        if output is not None and output.suffix.lower() in (".parquet", ".pq"):
            _write_parquet(session, output, flags)
            return
        (name,) = session.target.own_suites
        layout = session.suites.layout(name)
        say_what_was_left_out(session.suites.dataset(name).notes, session.suites.dataset(name).bad_lines)
        profile, encode = session.sides.profile(), session.sides.reference().encode
        built = build_frames(layout, profile, encode)
        document = {
            "frames_version": FRAMES_VERSION,
            "profile": profile,
            "columns": layout.columns,
            "prompt_text": built.prompt_text,
            "prompt_ids": built.prompt_ids,
            "records": [
                {"text": text, "ids": ids} for text, ids in zip(layout.records, built.record_ids, strict=True)
            ],
            "examples": built.examples,
            "generation": generation_prompts(layout, profile, built, layout.options.route, encode),
        }
    content = msgspec.json.encode(document) + b"\n"
    if output is None:
        sys.stdout.buffer.write(content)
    else:
        write_atomically(output, content, private=True)
