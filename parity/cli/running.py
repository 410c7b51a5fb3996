"""What a command says on stderr while it runs, and how one that has a report ends."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from parity.data import BadLines
from parity.report import Report, github, write_report
from parity.report.last_report import keep_for_next_command
from parity.report.schema import EXIT_CODES
from parity.report.terminal import render_terminal
from parity.run.repro_file import default_repro_folder
from parity.run.runner import Job, Runner
from parity.text import plural, visible

_BAR_SECONDS, _LOG_SECONDS = 0.25, 10


def say(message: object) -> None:
    click.echo(f"parity: {visible(str(message))}", err=True)


def say_what_was_left_out(notes: list[str], bad_lines: BadLines) -> None:
    for line in notes + bad_lines.messages():
        say(line)


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Takes the step and the share that is done. A bar on a terminal; in a log, a line now and then."""
    if not sys.stderr.isatty():
        lines = deque(["0%, starting"], maxlen=1)
        with _repeating(lambda: say(lines[0]), _LOG_SECONDS):
            yield lambda step, share: lines.append(f"{min(share, 0.99):.0%}, {step}")
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("starting", total=1)
    with bar:
        yield lambda step, share: bar.update(task, description=visible(step), completed=min(share, 0.99))


@contextmanager
def showing_progress(runner: Runner, cells: int, done: list[Job]) -> Iterator[None]:
    def show() -> None:
        """One suite can take minutes, so the line counts single answers too."""
        step = f"{len(done)} of {cells} tests, {plural(runner.pool.answers_so_far(), 'answer')}"
        advance(step, len(done) / max(cells, 1))

    with progress_bar() as advance, _repeating(show, _BAR_SECONDS):
        yield


def show_report(report: Report, flags: dict[str, Any]) -> int:
    """Prints the report, writes it where it was asked for, and returns the exit code."""
    models = (each.given_as for each in report.models)
    folder = Path(flags.get("repro_dir") or default_repro_folder(models))
    saved = flags.get("report") or keep_for_next_command(report, folder)
    click.echo(render_terminal(report, bool(flags.get("verbose")), True, str(saved) if saved else None))
    if flags.get("report"):
        write_report(report, flags["report"])
    for line in github.publish(report, saved):
        click.echo(line)
    return EXIT_CODES[report.verdict]
