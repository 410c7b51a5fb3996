"""`parity gate`."""

from pathlib import Path

import click

from parity.api.report import decide
from parity.gate.judge import Decision
from parity.report import read_report
from parity.text import visible

require_flag = click.option(
    "--require",
    metavar="B,B,gpu",
    multiple=True,
    help="The backends that must have run, and `gpu` for a smoke run on one.  [default: hf,rust,vllm]",
)
without_flag = click.option(
    "--without",
    metavar="baseline,trained",
    multiple=True,
    help="Release with no baseline, or with no rows that a trainer fed the model. Both are needed otherwise.",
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
    help="The deployment's flags for `vllm serve`, which must be those that were checked. "
    "Needed if the check had any.",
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
    """Pass only if this very folder passed the check that REPORT records.

    An unsigned report catches a stale check, not tampering.
    """
    decision = decide(read_report(report), model, require, serve_args, without, sglang_args)
    show_decision(decision)
    raise click.exceptions.Exit(decision.exit_code)


def show_decision(decision: Decision) -> None:
    verdict = click.style("BLOCKED", fg="red") if decision.reasons else click.style("PASS", fg="green")
    click.echo(f"{verdict}  {visible(decision.model)}")
    lines = [] if decision.baseline is None else [f"baseline: {decision.baseline}"]
    for line in lines + [f"reason: {reason.text}" for reason in decision.reasons] + decision.notes:
        click.echo(f"  {visible(line)}")
