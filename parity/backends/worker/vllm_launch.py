"""Serves, on loopback, the front end that the `vllm` backend asks within its own process."""

from __future__ import annotations

import asyncio
import json
import sys
import tempfile
from contextlib import suppress

from .adapter import BadUsage, Json
from .vllm_app import App
from .vllm_arguments import parse
from .vllm_internals import run_render_server

_LOOPBACK = "127.0.0.1"
_FLAGS = ("--host", _LOOPBACK, "--enable-tokenizer-info-endpoint", "--disable-uvicorn-access-log")


def serve(model: Json, port: int) -> int:
    """Runs until it is interrupted, and returns the exit code."""
    try:
        served, *flags = App(model).command_line
        args = parse(served, [*flags, *_FLAGS, "--port", str(port)])
        print(f"Starting on http://{_LOOPBACK}:{port}", file=sys.stderr)
        asyncio.run(run_render_server(args))
    except Exception as error:
        print(f"Error: the server did not start: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadUsage) else 3
    return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="parity-") as tempfile.tempdir, suppress(KeyboardInterrupt):
        sys.exit(serve(json.loads(sys.argv[1]), int(sys.argv[2])))
