"""`parity scan`."""

from typing import Any

import click

from parity.api.running import run_scan
from parity.cli import flags as shared
from parity.cli.running import progress_bar, say, show_report
from parity.data.discovery import KINDS, Kind

work_flags = shared.group(
    click.option(
        "--workers",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="The most processes for each backend.  [default: all cores]",
    ),
    click.option("--no-cache", is_flag=True, help="Neither read nor write the token cache."),
)


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--as", "read_as", type=click.Choice(KINDS), help="What FILE holds. By default it is detected.")
@shared.backend_flags
@shared.data_flags
@shared.log_flags
@shared.api_flag
@click.option(
    "--against",
    metavar="SNAPSHOT",
    help=(
        "The training snapshot to compare logged requests with.  [default: parity_snapshot.jsonl in MODEL, "
        "or its parent]"
    ),
)
@work_flags
@click.option("--restart", is_flag=True, help="Start over, and do not resume an interrupted scan.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as `auto` or HOST:6379.")
@shared.output_flags
def scan(model: str, files: tuple[str, ...], read_as: Kind | None, **flags: Any) -> None:
    """Check every row of a data set of any size, on all cores.

    FILE is a file, a folder or a glob, or - for stdin. An interrupted scan resumes when it is run again.
    """
    with progress_bar() as progress:
        report = run_scan(model, files, read_as, flags, progress, say)
    raise click.exceptions.Exit(show_report(report, flags))
