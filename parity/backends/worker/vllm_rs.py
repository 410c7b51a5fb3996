"""vLLM's Rust front end, started on loopback. Without an engine it only encodes."""

from __future__ import annotations

import json
import subprocess
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from .adapter import Json, NotInstalled, Unavailable
from .child_server import ChildServer, DidNotStart
from .vllm_config import stand_in, unless_stand_in
from .vllm_server import Server

_USAGE_ERROR = 2


def _installed_binary() -> str:
    package = find_spec("vllm")
    if package is None or package.origin is None:
        raise NotInstalled("vllm")
    return str(Path(package.origin).with_name("vllm-rs"))


def _offers_render(binary: str) -> bool:
    return (
        Path(binary).is_file()
        and not subprocess.run([binary, "render", "--help"], capture_output=True).returncode
    )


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

    def __init__(self, model: Json, binary: str | None = None) -> None:
        self._model, binary = model, binary or _installed_binary()
        if not _offers_render(binary):
            raise Unavailable(
                "this vLLM has no `vllm-rs render`, so its Rust front end cannot be checked. Upgrade it"
            )
        command = [binary, "render", model["folder"]]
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

    def max_model_len(self) -> int | None:
        """In a deployment the engine derives it, in Python, and tells the Rust front end."""
        return self._from_engine

    @cached_property
    def _from_engine(self) -> int | None:
        from .vllm_app import App

        with closing(App(self._model).front_end) as front_end:
            return unless_stand_in(front_end.max_model_len)

    def close(self) -> None:
        self.child.close()


class ChosenRustFrontEnd(RustFrontEnd):
    """The `vllm` backend, where the environment makes `vllm serve` run this front end."""

    traits: ClassVar[Json] = {
        "may_be_rust_front_end": True,
        "reads_file_as_written": True,
        "required_operations": ["encode", "ids"],
    }

    def _notes(self) -> list[str]:
        chosen = (
            "VLLM_USE_RUST_FRONTEND selects vLLM's Rust front end, so that one was checked. It decodes and "
            "parses only with an engine behind it, so no stream and no reply was compared"
        )
        return [chosen, *super()._notes()]
