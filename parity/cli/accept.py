"""`parity accept`."""

from datetime import datetime
from pathlib import Path

import click

from parity.errors import InputError
from parity.gate import project_policy
from parity.gate.accepting import add_waivers, file_for_waivers, findings_to_accept
from parity.gate.policy import has_expired, waivers_in
from parity.report import read_report
from parity.report.change_text import one_line
from parity.report.finding import Waiver
from parity.report.summary import not_run_text
from parity.storage import SUITE_SUFFIX
from parity.text import plural, visible


@click.command()
@click.argument("report", type=click.Path(path_type=Path))
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--reason", required=True, metavar="TEXT", help="Why these findings are accepted.")
@click.option(
    "--expires", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="The last day on which they hold."
)
@click.option(
    "--suite-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Write into this suite file, in place of pyproject.toml.",
)
def accept(
    report: Path, ids: tuple[str, ...], reason: str, expires: datetime | None, suite_file: Path | None
) -> None:
    """Write waivers for a report's findings into the project's policy.

    With no ID, it accepts every error and every undecided change. Run the check again afterwards.
    """
    if not reason.strip() or reason != reason.encode(errors="replace").decode():
        raise InputError("--reason is empty, or is not valid UTF-8. Say why these findings are accepted.")
    if suite_file is not None and not suite_file.name.endswith(SUITE_SUFFIX):
        raise InputError(f"{suite_file} is no suite file. Name one that ends in {SUITE_SUFFIX}.")
    last_day = expires.date() if expires else None
    if has_expired(Waiver("", reason, last_day)):
        raise InputError("--expires names a day that has passed. Give a later one.")
    loaded, path = read_report(report), suite_file or file_for_waivers(Path.cwd())
    standing = (waivers_in(path) or []) if suite_file else project_policy(Path.cwd()).waivers
    in_force = {each.finding for each in standing if not has_expired(each)}
    findings = [each for each in findings_to_accept(loaded, ids) if in_force.isdisjoint(each.ids)]
    waivers = [(Waiver(each.id, reason, last_day), one_line(loaded, each)) for each in findings]
    if waivers:
        add_waivers(path, waivers)
    for waiver, line in waivers:
        click.echo(f"accepted {visible(waiver.finding)}  {line}")
    for entry in loaded.not_run:
        if not any(each.id in entry.reason for each in loaded.findings):
            click.echo(f"no waiver covers what did not run: {not_run_text(entry)}")
    wrote = f"Wrote {plural(len(waivers), 'waiver')} to {visible(str(path))}. Run the check again."
    click.echo(wrote if waivers else "There is nothing new to accept.")
