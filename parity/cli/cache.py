"""`parity cache`."""

from collections.abc import Sequence

import click

from parity.engine.store import GB, SECTIONS, Entry, Store, size_limit
from parity.storage import cache_folder
from parity.text import visible

_DAY_SECONDS = 86_400
_HOLDS = {
    "tokens": "the reference's IDs",
    "records": "serialized data",
    "progress": "interrupted scans",
}


def _amount(entries: Sequence[Entry]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries):,} {noun}, {sum(entry.size for entry in entries) / 1e6:,.1f} MB"


@click.group(invoke_without_command=True)
@click.pass_context
def cache(context: click.Context) -> None:
    """Show or prune the token cache. PARITY_CACHE_DIR moves it."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@cache.command()
def show() -> None:
    """Show where the cache lies, and what it holds."""
    entries = list(Store(cache_folder()).entries())
    click.echo(f"folder    {visible(str(cache_folder()))}")
    for section in SECTIONS:
        its_entries = [each for each in entries if each.section == section]
        click.echo(f"{section:<10}{_amount(its_entries)}: {_HOLDS[section]}")
    click.echo(f"total     {_amount(entries)}, of at most {size_limit() / GB:g} GB")


@cache.command()
@click.option(
    "--max-gb", type=click.FloatRange(0, 1e9), metavar="N", help="Keep this much, of what was used last."
)
@click.option(
    "--unused-days", type=click.FloatRange(0), metavar="N", help="Remove what was not used for this long."
)
@click.option("--all", "everything", is_flag=True, help="Remove every entry.")
def prune(max_gb: float | None, unused_days: float | None, everything: bool) -> None:
    """Remove entries. With no option, those over the size limit or unused for 30 days."""
    if max_gb is None and unused_days is None:
        unused_days = 30
    most = -1 if everything else size_limit() if max_gb is None else max_gb * GB
    store = Store(cache_folder())
    removed = store.prune(most, None if unused_days is None else unused_days * _DAY_SECONDS)
    click.echo(f"removed {_amount(removed)}; kept {_amount(list(store.entries()))}")
