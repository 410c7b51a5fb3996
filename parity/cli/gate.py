"""`parity gate`."""

from pathlib import Path

import click

from parity.backends import kind_of
from parity.backends.serve_args import read_serve_flags, split_serve_args
from parity.backends.spec import check_kind
from parity.gate import judge, project_policy
from parity.gate.judge import NOT_BACKENDS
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
    required = [name.strip() for names in require for name in names.split(",") if name.strip()]
    loaded = read_report(report)
    in_report = {kind_of(cell.backend) for each in loaded.models for cell in each.cells}
    for kind in set(map(kind_of, required)) - in_report - set(NOT_BACKENDS):
        check_kind(kind)
    deployed = None if serve_args is None else read_serve_flags(split_serve_args(serve_args))
    decision = judge(loaded, model, required, project_policy(Path.cwd()), deployed)
    verdict = click.style("BLOCKED", fg="red") if decision.reasons else click.style("PASS", fg="green")
    click.echo(f"{verdict}  {visible(decision.model)}")
    lines = [] if decision.baseline is None else [f"baseline: {decision.baseline}"]
    for line in lines + [f"reason: {reason.text}" for reason in decision.reasons] + decision.notes:
        click.echo(f"  {visible(line)}")
    raise click.exceptions.Exit(decision.exit_code)
