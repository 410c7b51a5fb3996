"""Serves, on loopback, the front end that the `vllm` backend asks within its own process."""

from __future__ import annotations

import asyncio
import json
import sys
import tempfile
from contextlib import suppress

from .vllm_startup import start

# isort: split
from vllm.entrypoints.cli.launch import run_launch_fastapi

from .adapter import BadUsage, Json


def serve(model: Json, port: int) -> int:
    """Runs until it is interrupted, and returns the exit code."""
    loop = asyncio.new_event_loop()
    try:
        args = start(model, loop).args
        args.host, args.port, args.enable_tokenizer_info_endpoint = "127.0.0.1", port, True
        args.disable_uvicorn_access_log = True
        print(f"Starting on http://{args.host}:{port}", file=sys.stderr)
        loop.run_until_complete(run_launch_fastapi(args))
    except Exception as error:
        print(f"Error: the server did not start: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadUsage) else 3
    return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="parity-") as tempfile.tempdir, suppress(KeyboardInterrupt):
        sys.exit(serve(json.loads(sys.argv[1]), int(sys.argv[2])))
