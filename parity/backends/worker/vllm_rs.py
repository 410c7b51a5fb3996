"""vLLM's Rust front end, started on loopback. Without an engine it only encodes."""

from __future__ import annotations

import json
import subprocess
from importlib.util import find_spec
from pathlib import Path

from .adapter import Json, NotInstalled, Unavailable
from .child_server import ChildServer, DidNotStart
from .vllm_config import stand_in
from .vllm_server import Server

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
        command = [str(_binary()), "render", model["folder"]]
        command += [word for flag, values in _flags(model).items() for word in (flag, *values)]
        try:
            self.child = ChildServer("vllm-rs", command)
        except DidNotStart as failure:
            if failure.exit_code == _USAGE_ERROR:
                raise Unavailable(
                    f"vllm-rs does not take these flags: {failure.log.splitlines()[0]}"
                ) from None
            raise RuntimeError(failure.log[-400:]) from None
        super().__init__({**model, "served_name": None, "generate": False}, self.child.client)

    def details(self) -> Json:
        return {"live_clock": True, "mode": "rust front end", "context": self.context, "notes": self._notes()}

    def close(self) -> None:
        self.child.close()
