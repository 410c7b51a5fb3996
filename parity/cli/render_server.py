"""`parity render-server`."""

import json
import os
import sys
from importlib.util import find_spec
from typing import Any, NoReturn

import click

from parity.backends.backend import QUIET
from parity.backends.pool import describe_for_worker
from parity.backends.spec import parse_backend
from parity.backends.table import VLLM
from parity.cli import flags as shared
from parity.errors import NotRunError
from parity.models import resolve_model


@click.command("render-server")
@click.argument("model")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True, metavar="N")
@shared.serve_args_flag
@shared.remote_code_flag
def render_server(model: str, port: int, **flags: Any) -> NoReturn:
    """Start vLLM's own server for a model on 127.0.0.1, with no GPU and no weights.

    It tokenizes requests and generates nothing. Give its URL to `parity check --backend`, and stop it with
    Ctrl-C.
    """
    options = shared.target_from(model, flags).load_options
    request = describe_for_worker(resolve_model(model), options)
    if find_spec(VLLM) is None:
        raise NotRunError(parse_backend(VLLM).how_to_install(VLLM))
    # vLLM reads its environment as it is imported. -P keeps the working directory off the path.
    launcher = [sys.executable, "-P", "-m", "parity.backends.worker.vllm_launch"]
    os.execve(sys.executable, [*launcher, json.dumps(request), str(port)], os.environ | QUIET)
