"""`parity check` and `parity diff`."""

from typing import Any

import click

from parity.api.report import decide, read_demands
from parity.api.running import diff_target, run
from parity.backends.serve_args import TOKENIZER_MODE, split_serve_args
from parity.cli import flags as shared
from parity.cli.gate import require_flag, show_decision, verdict_word, without_flag
from parity.cli.running import show_report, showing_progress
from parity.errors import InputError
from parity.report.schema import EXIT_CODES

_STRICTEST_FIRST = (EXIT_CODES["fail"], EXIT_CODES["incomplete"], EXIT_CODES["pass"])
baseline_flags = shared.group(
    click.option(
        "--against",
        metavar="SNAPSHOT",
        help="The baseline: what ParityCallback or `parity record` saved at training time.  "
        "[default: parity_snapshot.jsonl in MODEL, or else in its parent]",
    ),
    click.option("--base", metavar="MODEL", help="The baseline: the model that this one was trained from."),
)


@click.command()
@click.argument("model")
@shared.backend_flags
@baseline_flags
@shared.suite_flags
@shared.data_flags
@shared.log_flags
@shared.api_flag
@shared.output_flags
@click.option(
    "--no-cache", is_flag=True, help="Neither read nor write the cached answers to built-in probes."
)
@click.option(
    "--gate", is_flag=True, help="Then decide on the release, as `parity gate` does, with these flags."
)
@require_flag
@without_flag
def check(model: str, gate: bool, require: tuple[str, ...], without: tuple[str, ...], **flags: Any) -> None:
    """Check that a model is tokenized in serving as it was in training.

    MODEL is a hub id or a folder: a model, a LoRA adapter, a saved artifact or a Safe-Synthesizer run.
    """
    if (require or without) and not gate:
        raise click.UsageError("--require and --without tell the gate what to demand. Add --gate.")
    read_demands(require, without)  # A mistyped name must not cost a whole check.
    report = run("check", shared.target_from(model, flags), flags, showing_progress)
    if not gate or not report.models[0].files:  # A model that cannot be had leaves nothing to gate.
        raise click.exceptions.Exit(show_report(report, flags))
    mode = [TOKENIZER_MODE, flags["tokenizer_mode"]] if flags["tokenizer_mode"] not in (None, "auto") else []
    serve_args = [*split_serve_args(flags["serve_args"] or ""), *mode]
    try:
        decision = decide(report, model, require, serve_args, without, flags["sglang_args"])
    except InputError:
        show_report(report, flags)  # The check took minutes, and its report still holds.
        raise
    of_check = EXIT_CODES[report.verdict]
    code = min(of_check, decision.exit_code, key=_STRICTEST_FIRST.index)
    if code == of_check:
        show_report(report, flags)
        click.echo("\nThe gate:")
        show_decision(decision, is_explained=report.verdict == "fail")
    else:  # The gate sets the exit code, so it has the first line and the last.
        show_decision(decision)
        click.echo("\nThe check, which is not enough for a release:")
        show_report(report, flags)
        click.echo(f"\n{verdict_word(decision)}: the gate's reasons are at the top")
    raise click.exceptions.Exit(code)


@click.command()
@click.argument("base")
@click.argument("new")
@shared.remote_code_flag
@shared.output_flags
def diff(base: str, new: str, **flags: Any) -> None:
    """Tell whether a model's tokenizer changed in behaviour, with an input that shows it."""
    report = run("diff", diff_target(base, new, flags), flags, showing_progress)
    raise click.exceptions.Exit(show_report(report, flags))
