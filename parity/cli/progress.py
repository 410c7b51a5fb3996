"""What a command says on stderr while it works."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from parity.data import BadLines
from parity.text import visible

_QUIET_SECONDS = 10


def say(message: object) -> None:
    click.echo(f"parity: {visible(str(message))}", err=True)


def say_what_was_left_out(notes: list[str], bad_lines: BadLines) -> None:
    for line in notes + bad_lines.messages():
        say(line)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Takes the step and the share that is done. A bar on a terminal; in a log, a line now and then."""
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
    task, finished = bar.add_task("starting", total=1), threading.Event()

    def tell_the_log() -> None:
        while not finished.wait(_QUIET_SECONDS):
            say(f"{bar.tasks[0].completed:.0%}, {bar.tasks[0].description}")

    def advance(step: str, share: float) -> None:
        bar.update(task, description=visible(step), completed=min(share, 0.99))

    if sys.stderr.isatty():
        with bar:
            yield advance
        return
    threading.Thread(target=tell_the_log, daemon=True).start()
    try:
        yield advance
    finally:
        finished.set()
