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
from .vllm_flags import is_harmless, plain_name, spelled
from .vllm_server import Server

_USAGE_ERROR = 2
_NOT_FOR_RENDERING = (
    "auto-tool-choice",  # It always takes `tool_choice: auto`.
    "trust-remote-code",  # It runs no Python.
    *("generation-config", "override-generation-config"),  # These are defaults for sampling.
    "sliding-window",  # The engine derives the context.
    "lora-modules",  # We ask for no adapter.
)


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


def _given_flags(model: Json) -> Json:
    """As in `vllm serve`, Python parses the flags, and the Rust front end gets their values."""
    if not model["serve_args"]:
        return {}
    from .vllm_app import load_plugins
    from .vllm_arguments import GivenFlags

    load_plugins()
    return {
        flag: value
        for flag, value in GivenFlags(model).changed().items()
        if not (is_harmless(flag) or plain_name(flag) in _NOT_FOR_RENDERING)
        and (flag, value) != ("--max-model-len", -1)  # With `auto`, the engine derives it.
    }


def _words(model: Json) -> list[str]:
    """The user's flags, over what a folder without a config needs."""
    given = _given_flags(model)
    overrides = stand_in(model) | given.pop("--hf-overrides", {})
    flags = {
        "--hf-overrides": overrides,
        "--tokenizer-mode": model["tokenizer_mode"],
        "--max-model-len": overrides["max_position_embeddings"],
        **given,
    }
    words = []
    for flag, value in flags.items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        words += spelled(flag, [] if value is True else [text])
    return words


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
        command = [binary, "render", model["folder"], *_words(model)]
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
