"""`parity report`."""

import hashlib
import sys
from pathlib import Path

import click

from parity.report import in_toto, read_report
from parity.report.html import render_html
from parity.report.markdown import render_markdown
from parity.report.paths import for_showing, short_path
from parity.report.redact import report_holds_text
from parity.report.terminal import render_terminal
from parity.storage import pretty_json, read_bytes, write_atomically


@click.command()
@click.argument("path", metavar="REPORT", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "html", "markdown", "in-toto"]),
    default="text",
    show_default=True,
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write here, and not to stdout."
)
def report(path: Path, form: str, output: Path | None) -> None:
    """Show a JSON report as text, a web page, Markdown or an in-toto statement."""
    loaded, saved = for_showing(read_report(path)), short_path(path)
    if output is not None and output.exists() and output.samefile(path):
        raise click.UsageError("--output names the report itself. Name another file.")
    if form == "in-toto":
        sha256 = hashlib.sha256(read_bytes(path)).hexdigest()
        content = pretty_json(in_toto.statement(loaded, path.name, sha256))
    elif form == "text":
        content = (render_terminal(loaded, verbose=True, saved=saved) + "\n").encode()
    else:
        content = (render_html if form == "html" else render_markdown)(loaded, saved).encode()
    if output is None:
        sys.stdout.buffer.write(content)
    else:
        write_atomically(output, content, private=form != "in-toto" and report_holds_text(loaded))
