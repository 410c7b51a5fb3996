"""`parity accept`."""

from datetime import datetime
from pathlib import Path

import click

from parity.errors import InputError
from parity.gate import project_policy
from parity.gate.accepting import (
    add_waivers,
    file_for_waivers,
    findings_to_accept,
    rewrite_waivers,
    waiver_of,
)
from parity.gate.migration import NotCarriedError, successors
from parity.gate.policy import has_expired, waivers_in
from parity.report import Report, read_report
from parity.report.change_text import one_line
from parity.report.finding import Waiver
from parity.report.summary import not_run_text
from parity.storage import SUITE_SUFFIX
from parity.text import plural, visible


@click.command()
@click.argument("report", type=click.Path(path_type=Path))
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--reason", metavar="TEXT", help="Why these findings are accepted.")
@click.option(
    "--expires", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="The last day on which they hold."
)
@click.option(
    "--suite-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Write into this suite file, in place of pyproject.toml.",
)
@click.option(
    "--migrate",
    type=click.Path(path_type=Path),
    metavar="OLD_REPORT",
    help="Rewrite the waivers of an earlier release, given its report of the same check.",
)
def accept(
    report: Path,
    ids: tuple[str, ...],
    reason: str | None,
    expires: datetime | None,
    suite_file: Path | None,
    migrate: Path | None,
) -> None:
    """Write waivers for a report's findings into the project's policy.

    With no ID, it accepts every error and every undecided change. Run the check again afterwards.
    """
    if suite_file is not None and not suite_file.name.endswith(SUITE_SUFFIX):
        raise InputError(f"{suite_file} is no suite file. Name one that ends in {SUITE_SUFFIX}.")
    path = suite_file or file_for_waivers(Path.cwd())
    standing = (waivers_in(path) or []) if suite_file else project_policy(Path.cwd()).waivers
    if migrate is not None:
        if ids or reason is not None or expires:
            raise InputError(
                "--migrate keeps each waiver's reason and expiry. Give it no ID, --reason or --expires."
            )
        _migrate(read_report(report), read_report(migrate), path, standing)
        return
    if not reason or not reason.strip() or reason != reason.encode(errors="replace").decode():
        raise InputError(
            "--reason is missing, empty or not valid UTF-8. Say why these findings are accepted."
        )
    last_day = expires.date() if expires else None
    if has_expired(Waiver("", reason, last_day)):
        raise InputError("--expires names a day that has passed. Give a later one.")
    loaded, in_force = read_report(report), [each for each in standing if not has_expired(each)]
    findings = [
        each for each in findings_to_accept(loaded, ids) if not any(map(each.is_covered_by, in_force))
    ]
    waivers = [(waiver_of(each, reason, last_day), one_line(loaded, each)) for each in findings]
    if waivers:
        add_waivers(path, waivers)
    for waiver, line in waivers:
        click.echo(f"accepted {visible(waiver.finding)}  {line}")
    for entry in loaded.not_run:
        if not any(each.id in entry.reason for each in loaded.findings):
            click.echo(f"no waiver covers what did not run: {not_run_text(entry)}")
    wrote = f"Wrote {plural(len(waivers), 'waiver')} to {visible(str(path))}. Run the check again."
    click.echo(wrote if waivers else "There is nothing new to accept.")


def _migrate(new: Report, old: Report, path: Path, standing: list[Waiver]) -> None:
    if not all(each.name for each in new.findings):
        raise InputError("An earlier release wrote REPORT. Check again, and give the new report first.")
    carried, added, left = {}, list[tuple[Waiver, str]](), 0
    for waiver in (each for each in standing if each.name is None):
        if any(each.is_covered_by(waiver) for each in new.findings):
            click.echo(visible(f"{waiver.finding} still holds"))
            continue
        try:
            found = successors(waiver.finding, old, new)
        except NotCarriedError as why:
            left += 1
            click.echo(visible(f"{waiver.finding} was not carried over: {why}"))
        else:
            first, *more = (
                (waiver_of(each, waiver.reason, waiver.expires), one_line(new, each)) for each in found
            )
            carried[waiver.finding] = first[0]
            added += more
            for finding in found:
                click.echo(visible(f"{waiver.finding} is now {finding.id}  {finding.name}"))
    if carried:
        rewrite_waivers(path, carried)
    if added:
        add_waivers(path, added)
    waivers = [*standing, *carried.values(), *(each for each, _ in added)]
    for finding in findings_to_accept(new, ()):
        if not any(map(finding.is_covered_by, waivers)):
            click.echo(visible(f"no waiver covers {finding.id}  {finding.name}"))
    click.echo(
        f"Rewrote {plural(len(carried), 'waiver')} in {visible(str(path))}"
        f"{f', and left {left:,} that could not be carried over' if left else ''}. Run the check again."
    )
