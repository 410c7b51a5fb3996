"""`parity accept`."""

from datetime import date, datetime
from pathlib import Path

import click

from parity.errors import InputError
from parity.gate import project_policy
from parity.gate.accepting import file_for_waivers, findings_to_accept, is_plain_change, unsettled, waiver_of
from parity.gate.migration import NotCarriedError, successors
from parity.gate.policy import has_expired, waivers_in
from parity.gate.policy_text import PolicyText, locked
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
    "--expires",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    help="The last day on which the waivers apply.",
)
@click.option(
    "--suite-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Write the waivers to this *.parity.toml file instead of pyproject.toml.",
)
@click.option(
    "--migrate",
    type=click.Path(path_type=Path),
    metavar="OLD_REPORT",
    help="Update waivers after upgrading tokenizer-parity. Give the old version's report of the same check.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
def accept(
    report: Path,
    ids: tuple[str, ...],
    reason: str | None,
    expires: datetime | None,
    suite_file: Path | None,
    migrate: Path | None,
    dry_run: bool,
) -> None:
    """Accept findings, so that they no longer fail the check.

    It writes a waiver for each into pyproject.toml. With no ID, it accepts what changed since the training
    snapshot or the base model. Any other error must be named by its ID. Run the check again afterwards.
    """
    if suite_file is not None and not suite_file.name.endswith(SUITE_SUFFIX):
        raise InputError(f"{suite_file} is not a suite file. Name one that ends in {SUITE_SUFFIX}.")
    last_day = expires.date() if expires else None
    if migrate is not None:
        if ids or reason is not None or expires:
            raise InputError(
                "--migrate keeps each waiver's reason and expiry. Give it no ID, --reason or --expires."
            )
    elif not reason or not reason.strip() or reason != reason.encode(errors="replace").decode():
        raise InputError(
            "--reason is missing, empty or not valid UTF-8. Say why these findings are accepted."
        )
    elif has_expired(Waiver("", reason, last_day)):
        raise InputError("--expires names a day that has passed. Give a later one.")
    loaded, path = read_report(report), suite_file or file_for_waivers(Path.cwd())
    with locked(path):
        standing = (waivers_in(path) or []) if suite_file else project_policy(Path.cwd()).waivers
        edit = _Edit(loaded, path, standing, dry_run)
        lines = edit.migrate(read_report(migrate)) if migrate else edit.accept(ids, reason or "", last_day)
        if not dry_run:
            edit.text.save()
    click.echo("\n".join(map(visible, lines)))


class _Edit:
    """One command's edit of the policy. Each method returns the lines that say what it did."""

    def __init__(self, report: Report, path: Path, standing: list[Waiver], dry_run: bool) -> None:
        self._report, self._path, self._standing, self._dry_run = report, path, standing, dry_run
        self.text = PolicyText(path)

    def accept(self, ids: tuple[str, ...], reason: str, expires: date | None) -> list[str]:
        report, lines = self._report, []
        in_force = [each for each in self._standing if not has_expired(each)]
        for finding in findings_to_accept(report, ids):
            waiver = waiver_of(report, finding, self._path, reason, expires)
            # Two models with one change get a waiver each, so that it is missed in either.
            if not any(
                finding.is_covered_by(each) and each.model in (None, waiver.model) for each in in_force
            ):
                self.text.add(waiver, line := one_line(report, finding))
                in_force.append(waiver)
                lines.append(f"{'would accept' if self._dry_run else 'accepted'} {finding.id}  {line}")
        count = plural(len(lines), "waiver")
        wrote = self._ending(f"{'Would write' if self._dry_run else 'Wrote'} {count} to {self._path}")
        last = wrote if lines else "There is nothing new to accept."
        faults = {
            each.id: one_line(report, each)
            for each in unsettled(report)
            if not is_plain_change(report, each) and not any(map(each.is_covered_by, in_force))
        }
        lines += [f"left {finding_id}  {line}" for finding_id, line in faults.items()]
        if faults:
            lines.append(
                "What is left is a fault, not a change that training made. Fix it, or accept it by its ID: "
                "parity accept REPORT ID --reason TEXT"
            )
        for entry in report.not_run:
            if not any(each.id in entry.reason for each in report.findings):
                lines.append(f"no waiver covers what did not run: {not_run_text(entry)}")
        return [*lines, last]

    def migrate(self, old: Report) -> list[str]:
        new, waivers = self._report, [*self._standing]
        if not all(each.name for each in new.findings):
            raise InputError(
                "An older tokenizer-parity wrote REPORT. Check again, and give the new report first."
            )
        lines, carried, left = [], 0, 0
        for waiver in (each for each in self._standing if each.name is None):
            if held := [each for each in new.findings if each.is_covered_by(waiver)]:
                lines.append(f"{waiver.finding} still holds")
                # That of a change still gains the keys by which a check misses the change.
                found = [each for each in held if each.is_change][:1]
            else:
                try:
                    found = successors(waiver.finding, old, new)
                except NotCarriedError as why:
                    lines.append(f"{waiver.finding} was not carried over: {why}")
                    found, left = [], left + 1
                lines += [f"{waiver.finding} is now {each.id}  {each.name}" for each in found]
            for finding in found:
                waivers.append(waiver_of(new, finding, self._path, waiver.reason, waiver.expires))
                if finding is found[0]:
                    self.text.rewrite(waiver.finding, waivers[-1])
                    carried += 1
                else:
                    self.text.add(waivers[-1], one_line(new, finding))
        uncovered = {
            each.id: each.name for each in unsettled(new) if not any(map(each.is_covered_by, waivers))
        }
        lines += [f"no waiver covers {finding_id}  {name}" for finding_id, name in uncovered.items()]
        done = f"{'Would rewrite' if self._dry_run else 'Rewrote'} {plural(carried, 'waiver')}"
        rest = f", and left {left:,} that could not be carried over" if left else ""
        return [*lines, self._ending(f"{done} in {self._path}" + rest)]

    def _ending(self, done: str) -> str:
        return f"{done}. {'Nothing was written' if self._dry_run else 'Run the check again'}."
