"""`parity serve-config`."""

import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from parity.api.running import run_options, run_target
from parity.backends import kind_of
from parity.backends.spec import check_choice
from parity.backends.table import VLLM
from parity.cli import flags as shared
from parity.cli.check import baseline_flags
from parity.cli.running import say, show_report, showing_progress
from parity.errors import InputError
from parity.rules.stops import LACKS_EOS
from parity.run import Runner
from parity.run.check import read_inputs
from parity.run.serve_config import derive_config
from parity.run.session import Session
from parity.storage import check_writable


@click.command("serve-config")
@click.argument("model")
@click.option(
    "-o", "--output", type=shared.PATH, required=True, metavar="FILE", help="The YAML file to write."
)
@baseline_flags
@click.option("--trained", metavar="FILE", multiple=True, help="Rows as your trainer prepared them.")
@click.option("--served-as", type=click.Choice(["chat", "completions"]), help="What clients send.")
@shared.cut_flags
@shared.template_kwargs_flag
@click.option("--backend", default=VLLM, metavar="BACKEND", help="The vLLM to try flags on.  [default: vllm]")
@shared.remote_code_flag
@shared.suite_flags
@shared.field_flag
@shared.reading_flags
def serve_config(model: str, output: Path, backend: str, **flags: Any) -> None:
    """Write the flags that a model's training calls for, for `vllm serve --config`.

    They come from the model's snapshot or from --trained. The model is checked with them, and the file is
    written only if that check passes.
    """
    if output.suffix not in (".yaml", ".yml"):
        raise InputError(f"vLLM reads a config only from a .yaml or .yml file. Rename {output}.")
    check_choice(backend)
    if kind_of(backend).partition("==")[0] != VLLM:
        raise InputError("Flags can be tried only on vLLM. Give --backend vllm or vllm@PYTHON.")
    if "-" in flags["trained"]:
        raise InputError("The trained rows are read twice, so they cannot come from stdin. Name a file.")
    check_writable(output)
    target = shared.target_from(model, flags, backends=[])
    with Runner(run_options("check", flags, target.model, target.base)) as runner:
        read_inputs(session := Session(target, runner.pool, finds_snapshot=True))
        config = derive_config(session, backend)
        config.write(draft := runner.pool.new_folder() / "serve.yaml")
        deployed = replace(
            target, backends=[backend], serve_args=["--config", str(draft)], template_kwargs={}
        )
        report = run_target(runner, deployed, watcher=showing_progress)
    if report.verdict != "pass":
        code, tried = show_report(report, flags), shlex.join(config.words(output)) or "no flags"
        problem = "No flags serve this model as it was trained" if code == 1 else "The check did not finish"
        errors = [each for each in report.findings if each.blocks]
        if errors and all(each.is_change or each.key == LACKS_EOS for each in errors):
            problem = "The folder's own files must first be fixed as said above"
        say(f"{problem}, so {output} was not written. It was checked with: {tried}")
        raise click.exceptions.Exit(code)
    config.write(output)
    click.echo(config.text(output))
    serve_args = shlex.quote(shlex.join(["--config", str(output)]))
    say(f"wrote {output}. To release the model, check it with --gate --serve-args {serve_args}")
