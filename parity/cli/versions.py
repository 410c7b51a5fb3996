"""`parity versions`."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click
from packaging.version import Version

from parity.backends import Pool
from parity.backends.environments import PACKAGES, Pin, environments_folder, parse_version
from parity.backends.installer import Installer
from parity.backends.table import traits_of
from parity.cli import flags as shared
from parity.cli.running import progress_bar, say
from parity.errors import InputError
from parity.report.finding_text import example_rows, headline, labelled
from parity.report.schema import EXIT_CODES, Verdict
from parity.run.versions import DEFAULT_SUITES, History, Step, add_release, with_arguments_served
from parity.text import plural, visible

_KINDS = {package: kind for kind, package in PACKAGES.items()}


@click.command(epilog=f"The suites that run by default are {', '.join(DEFAULT_SUITES)}.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--of", "package", type=click.Choice(list(_KINDS)), default="transformers", show_default=True)
@click.option("--from", "first", metavar="VERSION", required=True, help="The release that you use now.")
@click.option("--to", "last", metavar="VERSION", help="The last release to try.  [default: the newest]")
@click.option("--dry-run", is_flag=True, help="Only say what would be installed.")
@shared.serve_args_flag
@shared.template_kwargs_flag
@shared.remote_code_flag
@shared.suite_flags
@shared.data_flags
@shared.log_flags
def versions(
    models: tuple[str, ...], package: str, first: str, last: str | None, dry_run: bool, **flags: Any
) -> None:
    """Show which releases of a library change a model's token IDs.

    Each release is installed once, in an environment of its own. `parity cache` lists and removes those.
    """
    kind, oldest = _KINDS[package], parse_version(first, "--from")
    newest = None if last is None else parse_version(last, "--to")
    if newest and newest <= oldest:
        raise InputError("--to must name a later release than --from.")
    if flags["serve_args"] and not traits_of(kind).takes_serve_args:
        raise InputError("Only vLLM takes --serve-args. Add --of vllm.")
    with Pool() as pool, progress_bar() as advance:
        targets = [shared.target_from(model, flags) for model in dict.fromkeys(models)]
        is_served = traits_of(kind).takes_serve_args
        histories = [History(with_arguments_served(each) if is_served else each, pool) for each in targets]
        later = Installer().releases(package, oldest, newest, lambda each: advance(f"found {each}", 0))
        pins = [Pin(kind, each) for each in _to_try(package, oldest, later, newest)]
        say(f"trying {len(pins)} releases of {package}, from {pins[0].version} to {pins[-1].version}")
        say(_what_will_be_installed(pins))
        if dry_run:
            return
        for done, pin in enumerate(pins):
            advance(f"{package} {pin.version}, release {done + 1} of {len(pins)}", done / len(pins))
            add_release(histories, pin, pool)
    click.echo("\n\n".join("\n".join(_table(each, package, any(flags.values()))) for each in histories))
    raise click.exceptions.Exit(EXIT_CODES[_verdict([step for each in histories for step in each.steps])])


def _to_try(package: str, oldest: Version, later: list[Version], newest: Version | None) -> list[Version]:
    named = [newest] if newest and (newest.is_prerelease or newest.local) else []
    if not later and not named:
        raise InputError(
            f"Your package index has no release of {package} after {oldest}"
            f"{f' and up to {newest}' if newest else ''}. Check --from and --to, and the index."
        )
    return [oldest, *later, *named]


def _what_will_be_installed(pins: Sequence[Pin]) -> str:
    missing = [pin for pin in pins if not pin.is_installed]
    if not missing:
        return "every release is installed already"
    package, others = PACKAGES[pins[0].kind], pins[0].requirements[1:]
    return (
        f"to be installed in {environments_folder()}, as wheels from your package index: "
        f"{package} {', '.join(str(pin.version) for pin in missing)}. "
        f"Each comes with its dependencies{''.join(f', {each}' for each in others)}"
    )


def _verdict(steps: Sequence[Step]) -> Verdict:
    if any(step.findings for step in steps):
        return "fail"
    return "incomplete" if any(step.not_run for step in steps) else "pass"


def _result(step: Step) -> str:
    if step.findings:
        return "IDs change" if step.changes_ids else "decoding changes"
    if step.not_run:
        return "incomplete" if step.cases else "not run"
    return "same" if step.compared_with else "first"


def _detail(step: Step) -> str:
    if step.compared_with is None or not step.cases:
        return ". ".join(step.not_run)
    earlier = step.compared_with.version
    if step.findings:
        back = f", and all agree with {step.back_to.version} again" if step.back_to else ""
        compared = f"{step.differing:,} of {plural(step.cases, 'case')} differ from {earlier}{back}"
    else:
        compared = f"{plural(step.cases - step.differing, 'case')} agree with {earlier}"
    return ". Not run: ".join([compared, *step.not_run])


def _table(history: History, package: str, has_flags: bool) -> Iterator[str]:
    steps, model = history.steps, history.target.model
    rows = [
        (package, "result", ""),
        *((str(each.pin.version), _result(each), _detail(each)) for each in steps),
    ]
    left, middle = (max(len(row[column]) for row in rows) for column in (0, 1))
    yield "model  " + click.style(visible(model), bold=True)
    for step, (release, result, detail) in zip([None, *steps], rows, strict=True):
        colour = step and ("red" if step.findings else "yellow" if step.not_run else None)
        line = f"  {release:<{left}}  {result:<{middle}}  {visible(detail)}".rstrip()
        yield click.style(line, fg=colour) if colour else line
        for finding in step.findings if step else ():
            yield f"      {headline(finding)}"
            yield from labelled(example_rows(finding.witness), " " * 8)
    yield _summary(steps)
    changes = [(each.compared_with, each.pin) for each in steps if each.findings and each.compared_with]
    for earlier, later in changes[:1]:
        sides = ["--reference", earlier.name, "--backend", later.name]
        if history.target.template_kwargs and traits_of(later.kind).takes_serve_args:
            sides += ("--serve-args", shlex.join(history.target.load_options.serve_args))
        how = ", run this with the same data and flags" if has_flags else ""
        yield visible(f"For the proof and the fix{how}: {shlex.join(['parity', 'check', model, *sides])}")


def _summary(steps: Sequence[Step]) -> str:
    def listed(chosen: Sequence[Step]) -> str:
        return ", ".join(str(step.pin.version) for step in chosen)

    changed, not_run = [each for each in steps if each.findings], [each for each in steps if each.not_run]
    sentences = {
        "IDs change at": listed([each for each in changed if each.changes_ids]),
        "Decoding changes at": listed([each for each in changed if not each.changes_ids]),
        "Not compared in full:": listed(not_run),
    }
    said = " ".join(f"{start} {releases}." for start, releases in sentences.items() if releases)
    return said or f"All {len(steps)} releases agree on every case."
