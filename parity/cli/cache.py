"""`parity cache`."""

import time
from collections.abc import Sequence
from datetime import date

import click

from parity.backends import parse_backend
from parity.backends.environments import Kept, kept_environments
from parity.errors import InputError, NotRunError
from parity.storage import cache_folder
from parity.store import GB, SECTIONS, Entry, Store, size_limit
from parity.text import plural, visible

_DAY_SECONDS = 86_400
_HOLDS = {
    "answers": "backends' answers to built-in probes",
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
    """Show or prune the cache and the environments of hf==VERSION and vllm==VERSION.

    PARITY_CACHE_DIR moves them.
    """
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
    if kept := kept_environments():
        click.echo(f"\n{plural(len(kept), 'environment')}. Most of their files are links into uv's own cache")
    for each in kept:
        state = "not complete" if each.size is None else f"{each.size / 1e6:,.0f} MB"
        click.echo(f"{each.pin.name:<16}  {each.python}  {state:>12}  used {date.fromtimestamp(each.used)}")


def _remove(environments: Sequence[Kept]) -> list[Kept]:
    """Returns those that stay, since a run is using them."""
    in_use = []
    for each in environments:
        if each.remove():
            click.echo(f"removed {each.pin.name}")
        else:
            click.echo(f"kept {each.pin.name}, which a run is using")
            in_use.append(each)
    return in_use


@cache.command()
@click.argument("names", metavar="BACKEND...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """Remove these environments, each named as in hf==4.57.6."""
    kept, pins = kept_environments(), {name: parse_backend(name).pin for name in names}
    for name in (name for name, pin in pins.items() if all(each.pin != pin for each in kept)):
        raise InputError(f"There is no environment {name}. `parity cache` lists them.")
    if _remove([each for each in kept if each.pin in pins.values()]):
        raise NotRunError("Not all were removed. Try again when that run has ended.")


@cache.command()
@click.option(
    "--max-gb", type=click.FloatRange(0, 1e9), metavar="N", help="Keep this much, of what was used last."
)
@click.option(
    "--unused-days", type=click.FloatRange(0), metavar="N", help="Remove what was not used for this long."
)
@click.option("--all", "everything", is_flag=True, help="Remove every entry and every environment.")
@click.option("--environments", is_flag=True, help="Remove every environment.")
def prune(max_gb: float | None, unused_days: float | None, everything: bool, environments: bool) -> None:
    """Remove entries and environments. With no option, those over the size limit or unused for 30 days.

    Environments do not count towards that limit.
    """
    if max_gb is None and unused_days is None and not environments:
        unused_days = 30
    oldest = 0 if unused_days is None else time.time() - unused_days * _DAY_SECONDS
    unwanted = everything or environments
    _remove([each for each in kept_environments() if unwanted or each.size is None or each.used < oldest])
    most = -1 if everything else size_limit() if max_gb is None else max_gb * GB
    store = Store(cache_folder())
    removed = store.prune(most, None if unused_days is None else unused_days * _DAY_SECONDS)
    click.echo(f"removed {_amount(removed)}; kept {_amount(list(store.entries()))}")
