"""`parity fix`."""

import os
import shlex
from pathlib import Path

import click
from msgspec.structs import replace

from parity.backends import Pool
from parity.cli import flags as shared
from parity.errors import InputError
from parity.gate import project_policy
from parity.repair.repairing import Repair, Repairer, check_output, entry_for, target_of
from parity.report import Report, read_report
from parity.report.finding_text import headline, labelled
from parity.report.problems import LAST_REPORT, PUT_BACK
from parity.text import clipped, plural, visible

_VERDICTS = {0: "PASS", 1: "FAIL", 3: "INCOMPLETE"}


@click.command()
@click.argument("report", type=shared.PATH, required=False)
@click.option("--model", metavar="MODEL", help="The folder or hub id to repair.  [default: the report's]")
@click.option(
    "-o",
    "--output",
    type=shared.PATH,
    metavar="FOLDER",
    help="A new or empty folder for the copy.  [default: NAME-fixed]",
)
@click.option(
    "--backend",
    "backends",
    metavar="BACKEND",
    multiple=True,
    help="A server, interpreter or plug-in of the report that may run again.",
)
@shared.serve_args_flag
@shared.remote_code_flag
def fix(
    report: Path | None,
    model: str | None,
    output: Path | None,
    backends: tuple[str, ...],
    serve_args: str | None,
    trust_remote_code: bool,
) -> None:
    """Write a repaired copy of a model's small files, check it again, and say what is left.

    Without REPORT it repairs what the last check without --report found. The model itself is never written
    to. It undoes no change that you accepted, or that the weights or the training show to be intended.
    Exits as the check of the copy does.
    """
    if report is None and not LAST_REPORT.exists():
        raise InputError("No check in this folder has left a report. Run `parity check`, or name a REPORT.")
    report = report or LAST_REPORT
    loaded = read_report(report)
    model = model or _only_model(loaded)
    output = output or _default_output(model)
    entry = entry_for(loaded, model)
    target, missing = target_of(loaded, entry, model, backends, serve_args)
    target = replace(target, trust_remote_code=trust_remote_code)
    target.check()
    check_output(output, model, target.base)
    with Pool() as pool:
        repair = Repairer(loaded, entry, target, project_policy(Path.cwd()), pool).repair(output, str(report))
    repair.not_checked += missing if repair.edits else []
    click.echo("\n".join(_lines(repair, model, output, entry.has_training_snapshot)))
    raise click.exceptions.Exit(repair.exit_code)


def _only_model(report: Report) -> str:
    models = [each for each in report.models if each.verdict != "pass"] or report.models
    if len(names := {each.given_as for each in models}) != 1:
        raise InputError("The report is not of exactly one model. Name the one to repair with --model.")
    return report.located(names.pop())


def _default_output(model: str) -> Path:
    """It is in the working folder, or beside the model if the user works inside that."""
    folder = Path(os.path.abspath(model))  # noqa: PTH100
    name = f"{folder.name.partition('@')[0]}-fixed"
    return folder.resolve().with_name(name) if Path.cwd().is_relative_to(folder.resolve()) else Path(name)


def _shared_files(model: str, output: Path) -> list[str]:
    """`cp` writes through a link, and so would edit the base model or the hub's cache too."""
    paths = (Path(model, each.relative_to(output)) for each in sorted(output.rglob("*")))
    return [str(each) for each in paths if each.is_file() and (each.is_symlink() or each.stat().st_nlink > 1)]


def _lines(repair: Repair, model: str, output: Path, knows_training: bool) -> list[str]:
    lines = [f"edit: {visible(file)}: {visible(what)}" for file, what in repair.edits]
    lines += [
        f"repaired: {visible(each.cause)}: {visible(clipped(each.summary, 200))}" for each in repair.repaired
    ]
    for finding, advice in repair.left:
        lines += [f"left: {headline(finding)}", *labelled([(label, visible(text)) for label, text in advice])]
    lines += [f"not checked again: {visible(each)}" for each in repair.not_checked]
    verdict = _VERDICTS[repair.exit_code]
    if not repair.edits:
        why = "no edit of the folder helps" if repair.exit_code else "there is nothing to repair"
        return [*lines, f"{verdict}: {why}, so no copy was written"]
    if not knows_training and any(each.changed and each.fix != PUT_BACK for each in repair.repaired):
        lines.append("If the model was trained with one of these changes, accept that and run this again.")
    commands = [["cp", "-r", f"{output}/.", model], *(["rm", f"{model}/{each}"] for each in repair.removed)]
    if links := _shared_files(model, output):
        commands.insert(0, ["rm", *links])
    how = " && ".join(map(shlex.join, commands)) if Path(model).is_dir() else "upload them to the hub"
    how += f", and delete {', '.join(repair.removed)}" if repair.removed and not Path(model).is_dir() else ""
    return [
        *lines,
        f"Wrote {visible(str(output))}. Put its files in place of the model's, and check again:",
        f"  {visible(how)}",
        f"{verdict}: {plural(len(repair.repaired), 'finding')} fixed, {len(repair.left):,} left",
    ]
