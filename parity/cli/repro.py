"""`parity repro`."""

from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from parity.api.running import run_options, run_target
from parity.backends import Pool
from parity.cases import Encode
from parity.cli import flags as shared
from parity.cli.running import say, showing_progress
from parity.data import ReadOptions, Source
from parity.data.discovery import Kind
from parity.data.fields import first_records
from parity.data.log_shapes import log_kind, request_in, served_ids
from parity.errors import InputError
from parity.explain.example import make_example, side_result
from parity.redaction import is_redacting
from parity.report.finding_text import example_rows, finding_block, headline, labelled
from parity.report.redact import finding_holds_text, stored_finding_without_text
from parity.report.scan_text import place_rows
from parity.report.schema import EXIT_CODES
from parity.report.snippet import render_snippet
from parity.report.summary import log_text, not_run_text
from parity.run import Runner
from parity.run.plan import Planner
from parity.run.replay import Choices, replay
from parity.run.repro_file import Repro, parse_repro, read_repro, save_regression
from parity.run.single_input import plan_log, plan_text
from parity.storage import read_json
from parity.text import visible

_VERDICTS = {
    0: "FIXED: the results now match",
    1: "STILL DIFFERS",
    3: "UNDECIDED: the comparison could not be completed",
}


@click.command()
@click.argument("file", type=shared.PATH, required=False)
@click.option(
    "--model", metavar="MODEL", help="The model to test. It overrides the one that a repro file names."
)
@click.option("--base", metavar="MODEL", help="The base model, to override the one that a repro file names.")
@click.option("--text", metavar="TEXT", help="Compare the backends on this text, instead of a FILE.")
@shared.backend_flags
@click.option(
    "--snippet", is_flag=True, help="Print a standalone program for a bug report, and nothing else."
)
@click.option(
    "--save",
    type=shared.PATH,
    metavar="DIR",
    help="Save it in DIR as a regression test that `pytest --parity` runs.",
)
def repro(file: Path | None, text: str | None, **flags: Any) -> None:
    """Run one finding again: exit 1 while it differs, 0 once it is fixed.

    FILE is a repro file that a check wrote, or logged OpenAI requests or rollouts with their token IDs.
    """
    if (file is None) == (text is None):
        raise InputError("Give either a repro file, or --model with --text.")
    if file is None:
        assert text is not None
        if text != text.encode(errors="replace").decode():
            raise InputError("--text is not valid UTF-8. Check the terminal's encoding.")
        _from_input(partial(plan_text, text), Encode(text), flags)
    if kind := _kind_of_log(file):
        _from_input(plan_log, None, flags | {kind: [str(file)], "format": "json"})
    document = read_json(file, "Give a repro file, or logged requests as JSON or JSONL.")
    if isinstance(document, dict) and ("parity_repro" in document or "schema_version" in document):
        _from_file(parse_repro(document, file), flags)
    raise InputError(
        f"{file} is neither a repro file nor a logged request. "
        "A request needs `prompt` or `messages`, and `prompt_token_ids` from return_token_ids."
    )


def _kind_of_log(file: Path) -> Kind | None:
    """Tells what kind of log a file is, if it is one. One that cannot be read is refused as a repro file."""
    with suppress(InputError):
        records = first_records(Source(str(file), file), "json", ReadOptions()).items
        entries = [each for each in records if isinstance(each, dict) and "parity_repro" not in each]
        if any(log_kind(each) == "rollouts" for each in entries if "schema_version" not in each):
            return "rollouts"
        if any(log_kind(each) or (request_in(each) and served_ids(each)) for each in entries):
            return "requests"
    return None


def _extras(recorded: Repro, flags: shared.Flags) -> None:
    if (flags["snippet"] or flags["save"]) and is_redacting() and finding_holds_text(recorded.finding):
        raise InputError(
            "--snippet and --save would copy your text, which is withheld here. Add --show-text."
        )
    if flags["snippet"]:
        sides = [
            (side.backend, side.model and ((not side.is_baseline and flags["model"]) or side.model))
            for side in recorded.sides
        ]
        snippet = render_snippet(recorded.finding.witness, sides, recorded.sides[-1].saved_copy)
        if snippet is None:
            raise InputError(
                "This finding is about settings or a table, so there is no call to print. Drop --snippet."
            )
        click.echo(snippet, nl=False)
    if flags["save"]:
        path = save_regression(recorded, flags["save"], flags["model"], flags["base"])
        click.echo(f"Saved {visible(str(path))}", err=True)


def _from_file(recorded: Repro, flags: shared.Flags) -> NoReturn:
    if len(flags["backends"]) > 1:
        raise InputError("A repro file has one backend under test. Give --backend once.")
    chosen = {each.name: flags[each.name] for each in fields(Choices) if each.name != "backend"}
    choices = Choices(backend=next(iter(flags["backends"]), None), **chosen)
    with Pool() as pool:
        result = replay(recorded, choices, pool)
    if not flags["snippet"]:
        example = replace(result.witness, origin=recorded.finding.witness.origin)
        finding = replace(recorded.finding, witness=example)
        finding = stored_finding_without_text(finding) if is_redacting() else finding
        rows = example_rows(finding.witness, with_bytes=True)
        notes = result.notes or ["the versions and files are as recorded"]
        rows += [("here", visible(note)) for note in notes]
        if result.differs:
            rows.append(("fix", visible(finding.fix)))
        lines = [f"recorded: {headline(finding)}", *labelled(rows), _VERDICTS[result.exit_code]]
        click.echo("\n".join(lines))
    _extras(recorded, flags)
    raise click.exceptions.Exit(result.exit_code)


def _from_input(planner: Planner, case: Encode | None, flags: shared.Flags) -> NoReturn:
    """`case` is the input, unless that is a log."""
    if flags["model"] is None:
        raise InputError("Name the model with --model.")
    if flags["base"]:
        say("--base has no effect, since only a repro file names a baseline")
    target = shared.target_from(flags["model"], flags, base=None)
    with Runner(run_options("check", {}, target.model)) as runner:
        report = run_target(runner, target, planner, showing_progress)
        model = report.models[0]
        lines = labelled([(each.kind, log_text(each)) for each in model.logs])
        lines += labelled([("note", visible(note)) for note in model.notes]) if model.logs else []
        if case and not is_redacting() and not report.findings and model.backends:
            reference = runner.add(target).session.sides.reference()
            result = side_result(reference.name, reference.ask(case), reference.pipeline())
            pieces = visible(" ".join(result.pieces or []))
            lines = labelled([*example_rows(make_example(case, [result])), ("pieces", pieces)])
    for finding in report.findings:
        lines += finding_block(finding, place_rows(model, finding), with_bytes=True)
    lines += [f"not run: {not_run_text(entry)}" for entry in report.not_run]
    if not flags["snippet"]:
        names = ", ".join(each.name for each in model.backends)
        agreed = f"AGREE: {names}" if case else f"AGREE: {names}, the log"
        if report.findings:
            agreed = "DIFFERS, only in what is waived or a warning"
        verdict = {"pass": agreed, "fail": "DIFFERS", "incomplete": "INCOMPLETE"}[report.verdict]
        click.echo("\n".join([*lines, verdict]))
    saved = [finding.repro for finding in report.findings if finding.repro is not None and finding.blocks]
    for path in saved:
        _extras(read_repro(Path(path)), flags)
    for flag in ("snippet", "save"):
        if flags[flag] and not saved:
            hint = ". None is written of withheld text: add --show-text" if is_redacting() else ""
            say(f"--{flag} has no effect, since no error with a repro file was found{hint}")
    raise click.exceptions.Exit(EXIT_CODES[report.verdict])
