"""What the commands that end in a report have in common."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from parity.cli.flags import Flags
from parity.cli.progress import progress_bar
from parity.report import Report, github, write_report
from parity.report.schema import EXIT_CODES
from parity.report.terminal import render_terminal
from parity.run import Runner
from parity.run.runner import Job
from parity.text import plural

_PROGRESS_SECONDS = 0.25


@contextmanager
def showing_progress(runner: Runner, cells: int, done: list[Job]) -> Iterator[None]:
    finished = threading.Event()
    with progress_bar() as advance:

        def keep_showing() -> None:
            """One suite can take minutes, so the line counts single answers too."""
            while not finished.wait(_PROGRESS_SECONDS):
                step = f"{len(done)} of {cells} cells, {plural(runner.pool.answers_so_far(), 'answer')}"
                advance(step, len(done) / max(cells, 1))

        threading.Thread(target=keep_showing, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def finish(report: Report, flags: Flags) -> NoReturn:
    click.echo(render_terminal(report, bool(flags.get("verbose")), colour=True))
    if flags.get("report"):
        write_report(report, flags["report"])
    for line in github.publish(report):
        click.echo(line)
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])
