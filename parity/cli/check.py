"""`parity check` and `parity diff`."""

from typing import Any

import click

from parity.api.running import diff_target, run
from parity.cli import flags as shared
from parity.cli.running import finish, showing_progress

baseline_flags = shared.group(
    click.option(
        "--against", metavar="SNAPSHOT", help="The baseline: what `parity record` saved at training time."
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
@shared.output_flags
def check(model: str, **flags: Any) -> None:
    """Check that every backend tokenizes a model as the reference does.

    MODEL is a hub id or a folder: a model, a LoRA adapter, a saved artifact or a Safe-Synthesizer run.
    """
    finish(run("check", shared.target_from(model, flags), flags, showing_progress), flags)


@click.command()
@click.argument("base")
@click.argument("new")
@shared.remote_code_flag
@shared.output_flags
def diff(base: str, new: str, **flags: Any) -> None:
    """Tell whether a model's tokenizer changed in behaviour, with an input that shows it."""
    finish(run("diff", diff_target(base, new, flags), flags, showing_progress), flags)
