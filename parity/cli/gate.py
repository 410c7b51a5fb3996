"""`parity gate`."""

from pathlib import Path

import click

from parity.backends import kind_of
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
def gate(report: Path, model: str, require: tuple[str, ...]) -> None:
    """Pass only if this very folder passed the check that REPORT records.

    An unsigned report catches a stale check, not tampering.
    """
    required = [name.strip() for names in require for name in names.split(",") if name.strip()]
    loaded = read_report(report)
    in_report = {kind_of(cell.backend) for each in loaded.models for cell in each.cells}
    for kind in set(map(kind_of, required)) - in_report - set(NOT_BACKENDS):
        check_kind(kind)
    decision = judge(loaded, model, required, project_policy(Path.cwd()))
    verdict = click.style("BLOCKED", fg="red") if decision.reasons else click.style("PASS", fg="green")
    click.echo(f"{verdict}  {visible(decision.model)}")
    lines = [] if decision.baseline is None else [f"baseline: {decision.baseline}"]
    for line in lines + [f"reason: {reason.text}" for reason in decision.reasons] + decision.notes:
        click.echo(f"  {visible(line)}")
    raise click.exceptions.Exit(decision.exit_code)
