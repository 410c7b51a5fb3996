"""`parity gate`."""

from pathlib import Path

import click

from parity.api.report import decide
from parity.report import read_report
from parity.text import visible


@click.command()
@click.argument("report", type=click.Path(path_type=Path))
@click.option(
    "--model", required=True, metavar="MODEL", help="The folder or hub id that is about to be released."
)
@click.option(
    "--require",
    metavar="B,B,baseline,trained,gpu",
    multiple=True,
    help="Backends that must have run, `baseline`, `trained` (rows that a trainer fed the model) and `gpu`.  "
    "[default backends: hf,rust,vllm]",
)
@click.option(
    "--serve-args",
    metavar='"ARGS"',
    help="The deployment's flags for `vllm serve`, which must be those that were checked.",
)
def gate(report: Path, model: str, require: tuple[str, ...], serve_args: str | None) -> None:
    """Pass only if this very folder passed the check that REPORT records.

    An unsigned report catches a stale check, not tampering.
    """
    decision = decide(read_report(report), model, require, serve_args)
    verdict = click.style("BLOCKED", fg="red") if decision.reasons else click.style("PASS", fg="green")
    click.echo(f"{verdict}  {visible(decision.model)}")
    lines = [] if decision.baseline is None else [f"baseline: {decision.baseline}"]
    for line in lines + [f"reason: {reason.text}" for reason in decision.reasons] + decision.notes:
        click.echo(f"  {visible(line)}")
    raise click.exceptions.Exit(decision.exit_code)
