"""`parity scan`."""

from typing import Any

import click

from parity.api.running import run_options
from parity.cli import flags as shared
from parity.cli.progress import progress_bar, say
from parity.cli.running import finish
from parity.data.discovery import KINDS, Kind
from parity.errors import InputError
from parity.run import Runner
from parity.run.options import TABLE_KEYS
from parity.run.rows.streaming import ScanOptions
from parity.run.scan import scan_report

work_flags = shared.group(
    click.option(
        "--workers",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="The most processes for each backend.  [default: all cores]",
    ),
    click.option("--no-cache", is_flag=True, help="Neither read nor write the token cache."),
)


def _name_the_data(files: tuple[str, ...], read_as: str | None, flags: shared.Flags) -> Kind | None:
    """Leaves all the files under the flag of one kind of data. Gives that kind, if it was said."""
    named = {kind for kind in KINDS if flags[kind] or kind == read_as}
    if len(named) > 1:
        raise InputError("A scan reads one kind of data. Run one for each kind.")
    sources = (*(name for kind in KINDS for name in flags[kind]), *files)
    if not sources:
        raise InputError("There is nothing to scan. Name a file, a folder or a glob, or - for stdin.")
    if not named and any(flags[key] for key in (*TABLE_KEYS, "route")):
        named = {"table"}
    kind = next(iter(named), None)
    flags[kind or "table"] = sources
    return kind


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option(
    "--as", "read_as", type=click.Choice(KINDS), help="What FILE holds. By default its first records tell."
)
@shared.backend_flags
@shared.data_flags
@shared.log_flags
@work_flags
@click.option("--restart", is_flag=True, help="Start over, and do not resume an interrupted scan.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as `auto` or HOST:6379.")
@shared.output_flags
def scan(model: str, files: tuple[str, ...], read_as: str | None, **flags: Any) -> None:
    """Check every row of a corpus of any size, on all cores.

    FILE is a file, a folder or a glob, or - for stdin. An interrupted scan resumes when it is run again.
    """
    if flags["ray"] is not None:
        from parity.engine.cluster import check_address

        check_address(flags["ray"])
    kind = _name_the_data(files, read_as, flags)
    target = shared.target_from(model, flags)
    with Runner(run_options("scan", flags, model)) as runner, progress_bar() as progress:
        options = ScanOptions(
            flags["workers"],
            flags["ray"],
            not flags["no_cache"],
            flags["restart"],
            progress=progress,
            say=say,
        )
        report = scan_report(runner, target, kind, options)
    finish(report, flags)
