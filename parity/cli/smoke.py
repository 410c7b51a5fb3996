"""`parity smoke`."""

from functools import partial
from typing import Any, Literal

import click

from parity.api.running import run_options, run_target
from parity.backends import parse_backend
from parity.backends.table import RUST_CORE, VLLM
from parity.cli import flags as shared
from parity.cli.check import baseline_flags
from parity.cli.running import show_report, showing_progress
from parity.models import resolve_model
from parity.run import Runner
from parity.smoke import EngineOptions, plan_smoke


@click.command()
@click.argument("model")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option(
    "--engine-python",
    metavar="PYTHON",
    help="The Python that has the vLLM to run. It needs tokenizer-parity installed too.",
)
@click.option("--weights", metavar="MODEL", help="Where the weights are, if not in MODEL.")
@click.option(
    "--dummy-weights", is_flag=True, help="Use a tiny model with random weights, and download none."
)
@click.option(
    "--served-tokenizer", metavar="MODEL", help="The tokenizer that the engine will be given, if not MODEL's."
)
@shared.backend_flags
@baseline_flags
@shared.suite_flags
@shared.output_flags
def smoke(model: str, device: Literal["cuda", "cpu"], **flags: Any) -> None:
    """Check a model, then generate with it on a real vLLM engine and compare the token IDs."""
    options = run_options("smoke", flags, model, flags["base"])
    engine = EngineOptions(
        device,
        flags["engine_python"],
        flags["weights"],
        flags["dummy_weights"],
        flags["served_tokenizer"],
        log=options.repro_folder and options.repro_folder / "engine.log",
    )
    parse_backend(engine.backend(VLLM))
    if engine.served_tokenizer is not None:
        resolve_model(engine.served_tokenizer)
    target = shared.target_from(
        model, flags, backends=list(flags["backends"]) or [RUST_CORE, engine.backend(VLLM)]
    )
    with Runner(options) as runner:
        report = run_target(runner, target, partial(plan_smoke, engine), showing_progress)
    raise click.exceptions.Exit(show_report(report, flags))
