"""`parity fix`."""

from pathlib import Path

import click
from msgspec.structs import replace

from parity.backends import Pool
from parity.cli import flags as shared
from parity.gate import project_policy
from parity.repair.repairing import Repair, Repairer, check_output, entry_for, target_of
from parity.report import Report, read_report
from parity.report.change_text import one_line
from parity.report.finding_text import headline, labelled
from parity.text import plural, visible

_VERDICTS = {0: "PASS", 1: "FAIL", 3: "INCOMPLETE"}


@click.command()
@click.argument("report", type=shared.PATH)
@click.option("--model", required=True, metavar="MODEL", help="The folder or hub id that the report is of.")
@click.option(
    "-o",
    "--output",
    type=shared.PATH,
    required=True,
    metavar="FOLDER",
    help="A new or empty folder for the copy.",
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
    report: Path,
    model: str,
    output: Path,
    backends: tuple[str, ...],
    serve_args: str | None,
    trust_remote_code: bool,
) -> None:
    """Write a repaired copy of a model's small files, check it again, and say what is left.

    The model itself is never written to. It undoes no change that you accepted, or that the weights or the
    training show to be intended. Exits as that check does.
    """
    loaded = read_report(report)
    entry = entry_for(loaded, model)
    target, missing = target_of(loaded, entry, model, backends, serve_args)
    target = replace(target, trust_remote_code=trust_remote_code)
    target.check()
    check_output(output, model, target.base)
    with Pool() as pool:
        repair = Repairer(loaded, entry, target, project_policy(Path.cwd()), pool).repair(output)
    repair.not_checked += missing if repair.edits else []
    click.echo("\n".join(_lines(repair, loaded, output)))
    raise click.exceptions.Exit(repair.exit_code)


def _lines(repair: Repair, report: Report, output: Path) -> list[str]:
    lines = [f"edit: {visible(file)}: {visible(what)}" for file, what in repair.edits]
    lines += [f"repaired: {one_line(report, each)}" for each in repair.repaired]
    for finding, advice in repair.left:
        lines += [f"left: {headline(finding)}", *labelled([(label, visible(text)) for label, text in advice])]
    lines += [f"not checked again: {visible(each)}" for each in repair.not_checked]
    verdict = _VERDICTS[repair.exit_code]
    if not repair.edits:
        why = "no edit of the folder helps" if repair.exit_code else "there is nothing to repair"
        return [*lines, f"{verdict}: {why}, so no copy was written"]
    if any(each.changed for each in repair.repaired):
        lines.append("If the model was trained with one of these changes, accept that and run this again.")
    removed = f", and delete {visible(', '.join(repair.removed))} there" if repair.removed else ""
    return [
        *lines,
        f"Wrote {visible(str(output))}. Copy its files over the model's{removed}. Then check it again.",
        f"{verdict}: {plural(len(repair.repaired), 'finding')} mended, {len(repair.left):,} left",
    ]
