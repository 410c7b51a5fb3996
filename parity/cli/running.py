"""What the commands that end in a report have in common."""

from itertools import count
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
from parity.storage import check_writable


def run_options(kind: Any, flags: Flags, *models: str | None) -> RunOptions:
    if flags.get("report"):
        check_writable(flags["report"])
    folder = flags.get("repro_dir") or default_repro_folder(models)
    if flags.get("repro_dir"):
        check_writable(folder / "repro.json")
    return RunOptions(kind, project_policy(Path.cwd()), folder)


def run_target(runner: Runner, target: Target, planner: Planner | None = None) -> Report:
    read_inputs(runner.add(target, planner).session)
    jobs, done = runner.jobs(), count(1)
    with progress_bar() as advance:
        runner.run(jobs, lambda job: advance("last: {} on {}".format(*job[1]), next(done) / len(jobs)))
        return runner.report()


def finish(report: Report, flags: Flags) -> NoReturn:
    click.echo(render_terminal(report, bool(flags.get("verbose")), colour=True))
    if flags.get("report"):
        write_report(report, flags["report"])
    for line in github.publish(report):
        click.echo(line)
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])
