"""`parity gate`."""

from pathlib import Path

import click

from parity.api.report import decide
from parity.gate.judge import Decision
from parity.report import github, read_report
from parity.text import visible

require_flag = click.option(
    "--require",
    metavar="B,B,gpu",
    multiple=True,
    help=(
        "The backends that the check must have covered. Add `gpu` to require `parity smoke` on a GPU.  "
        "[default: hf,rust,vllm]"
    ),
)
without_flag = click.option(
    "--without",
    metavar="baseline,trained",
    multiple=True,
    help=(
        "Allow a release that was not compared with a training snapshot or base model (baseline), or with "
        "tokenized training rows (trained). By default both are required."
    ),
)


@click.command()
@click.argument("report", type=click.Path(path_type=Path))
@click.option(
    "--model", required=True, metavar="MODEL", help="The folder or hub id that is about to be released."
)
@require_flag
@without_flag
@click.option(
    "--serve-args",
    metavar='"ARGS"',
    help=(
        "The `vllm serve` flags of your deployment. They must match those that were checked, and are "
        "required if the check had any."
    ),
)
@click.option("--sglang-args", metavar='"ARGS"', help="The same, for `sglang serve`.")
def gate(
    report: Path,
    model: str,
    require: tuple[str, ...],
    without: tuple[str, ...],
    serve_args: str | None,
    sglang_args: str | None,
) -> None:
    """Block a release unless REPORT shows that exactly these model files passed.

    This catches files that changed after the check. The report is not signed, so it does not catch tampering.
    """
    decision = decide(read_report(report), model, require, serve_args, without, sglang_args)
    show_decision(decision)
    raise click.exceptions.Exit(decision.exit_code)


def verdict_word(decision: Decision) -> str:
    return click.style("BLOCKED", fg="red") if decision.reasons else click.style("PASS", fg="green")


def show_decision(decision: Decision, is_explained: bool = False) -> None:
    """`is_explained` says that the job summary already shows a check that failed."""
    click.echo(f"{verdict_word(decision)}  {visible(decision.model)}")
    lines = [] if decision.baseline is None else [f"baseline: {decision.baseline}"]
    for line in lines + [f"reason: {reason.text}" for reason in decision.reasons] + decision.notes:
        click.echo(f"  {visible(line)}")
    if decision.reasons and not is_explained:
        for line in github.publish_blocked(decision.model, [reason.text for reason in decision.reasons]):
            click.echo(line)
