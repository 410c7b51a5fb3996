"""vLLM's Rust front end, started on loopback. Without an engine it only encodes."""

from __future__ import annotations

import json
import socket
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from .adapter import Json, NotInstalled, Unavailable
from .http_client import Client
from .vllm_config import stand_in
from .vllm_server import Server

_START_SECONDS = 120
_USAGE_ERROR = 2


def _binary() -> Path:
    package = find_spec("vllm")
    if package is None or package.origin is None:
        raise NotInstalled("vllm")
    binary = Path(package.origin).with_name("vllm-rs")
    offers_render = (
        binary.is_file() and not subprocess.run([binary, "render", "--help"], capture_output=True).returncode
    )
    if not offers_render:
        raise Unavailable("this vLLM has no `vllm-rs render`. Upgrade it")
    return binary


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _flags(model: Json) -> dict[str, list[str]]:
    """The user's flags, over what a folder without a config needs. It always takes `tool_choice: auto`."""
    given = {
        flag: values for flag, values in model["serve_flags"].items() if flag != "--enable-auto-tool-choice"
    }
    overrides = stand_in(model)
    for value in given.pop("--hf-overrides", ()):
        overrides.update(json.loads(value))
    return {
        "--hf-overrides": [json.dumps(overrides)],
        "--tokenizer-mode": [model["tokenizer_mode"]],
        "--max-model-len": [str(overrides["max_position_embeddings"])],
        **given,
    }


class RustFrontEnd(Server):
    packages = ("vllm",)
    reads = "tokenizer.json"
    independent = True

    def __init__(self, model: Json) -> None:
        port = _free_port()
        command = [str(_binary()), "render", model["folder"], "--host", "127.0.0.1", "--port", str(port)]
        command += [word for flag, values in _flags(model).items() for word in (flag, *values)]
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
            if not self._wait_until_listening(port):
                log.seek(0)
                output = log.read().decode(errors="replace")
                if self.process.returncode == _USAGE_ERROR:
                    raise Unavailable(f"vllm-rs does not take these flags: {output.splitlines()[0]}")
                raise RuntimeError(output[-400:])
        super().__init__(
            {**model, "served_name": None, "generate": False}, Client(f"http://127.0.0.1:{port}", False)
        )

    def _wait_until_listening(self, port: int) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return True
            if time.monotonic() > deadline:
                self.close()
                raise Unavailable(f"vllm-rs did not start within {_START_SECONDS} s")
            time.sleep(0.05)
        return False

    def details(self) -> Json:
        return {"live_clock": True, "mode": "rust front end", "context": self.context, "notes": self._notes()}

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
