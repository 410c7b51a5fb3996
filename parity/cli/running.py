"""What the commands that end in a report have in common."""

import threading
from pathlib import Path
from typing import Any, NoReturn

import click

from parity.cli.flags import Flags
from parity.cli.progress import progress_bar
from parity.gate import project_policy
from parity.report import Report, github, write_report
from parity.report.schema import EXIT_CODES
from parity.report.terminal import render_terminal
from parity.run import Runner, RunOptions, Target
from parity.run.check import read_inputs
from parity.run.plan import Planner
from parity.run.repro_file import default_repro_folder
from parity.run.runner import Job
from parity.storage import check_writable
from parity.text import plural

_PROGRESS_SECONDS = 0.25


def run_options(kind: Any, flags: Flags, *models: str | None) -> RunOptions:
    if flags.get("report"):
        check_writable(flags["report"])
    folder = flags.get("repro_dir") or default_repro_folder(models)
    if flags.get("repro_dir"):
        check_writable(folder / "repro.json")
    return RunOptions(kind, project_policy(Path.cwd()), folder)


def run_target(runner: Runner, target: Target, planner: Planner | None = None) -> Report:
    read_inputs(runner.add(target, planner).session)
    jobs, done, finished = runner.jobs(), list[Job](), threading.Event()
    with progress_bar() as advance:

        def keep_showing() -> None:
            """One suite can take minutes, so the line counts single answers too."""
            while not finished.wait(_PROGRESS_SECONDS):
                step = f"{len(done)} of {len(jobs)} cells, {plural(runner.pool.answers_so_far(), 'answer')}"
                advance(step, len(done) / max(len(jobs), 1))

        threading.Thread(target=keep_showing, daemon=True).start()
        try:
            runner.run(jobs, done.append)
            return runner.report()
        finally:
            finished.set()


def finish(report: Report, flags: Flags) -> NoReturn:
    click.echo(render_terminal(report, bool(flags.get("verbose")), colour=True))
    if flags.get("report"):
        write_report(report, flags["report"])
    for line in github.publish(report):
        click.echo(line)
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])
