"""What the commands that end in a report have in common."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import click

from parity.cli.flags import Flags
from parity.gate import project_policy
from parity.report import Report, github, write_report
from parity.report.schema import EXIT_CODES
from parity.report.terminal import render_terminal
from parity.report.text import visible
from parity.run import Runner, RunOptions, Target
from parity.run.cells import Cells
from parity.run.repro_file import default_repro_folder
from parity.run.runner import Job
from parity.storage import check_writable

_QUIET_SECONDS = 10


@contextmanager
def progress(total: int) -> Iterator[Callable[[Job], None]]:
    """A bar on a terminal; in a log, a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    finished = threading.Event()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("starting the backends", total=total)

        def tell_the_log() -> None:
            while bar.disable and not finished.wait(_QUIET_SECONDS):
                click.echo(
                    f"parity: {bar.tasks[0].completed:.0f} of {total} done; {bar.tasks[0].description}",
                    err=True,
                )

        threading.Thread(target=tell_the_log, daemon=True).start()
        try:
            yield lambda job: bar.update(
                task, advance=1, description=visible("last: {} on {}".format(*job[1]))
            )
        finally:
            finished.set()


def run_options(kind: Any, flags: Flags, *models: str | None) -> RunOptions:
    if flags.get("report"):
        check_writable(flags["report"])
    folder = flags.get("repro_dir") or default_repro_folder(models)
    if flags.get("repro_dir"):
        check_writable(folder / "repro.json")
    return RunOptions(kind, project_policy(Path.cwd()), bool(flags.get("redact")), folder)


def run_target(runner: Runner, target: Target, cells_class: Callable[..., Cells] = Cells) -> Report:
    cells = runner.add(target, cells_class).cells
    # Whatever is wrong with the input is said before any backend starts.
    cells.session.release()
    cells.session.base()
    cells.session.read_own_data()
    cells.snapshot()
    jobs = runner.jobs()
    with progress(len(jobs)) as advance:
        runner.run(jobs, advance)
        return runner.report()


def finish(report: Report, flags: Flags) -> NoReturn:
    click.echo(render_terminal(report, bool(flags.get("verbose")), colour=True))
    if flags.get("report"):
        write_report(report, flags["report"])
    for line in github.publish(report):
        click.echo(line)
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])
