"""Starts the front end that `vllm serve` would run in this environment: the Python one, or `vllm-rs`."""

from __future__ import annotations

import os

from . import vllm_config
from . import vllm_internals as internals
from .adapter import Adapter, BadUsage, Json, Unavailable
from .vllm_app import load_plugins
from .vllm_arguments import GivenFlags, flags_of_our_options, parse
from .vllm_local import Vllm
from .vllm_releases import driving
from .vllm_rs import ChosenRustFrontEnd

_VARIABLE = "VLLM_USE_RUST_FRONTEND"


def chosen_front_end(model: Json) -> Adapter:
    with driving():
        try:
            setting = internals.rust_front_end_setting()
        except ValueError:
            raise BadUsage(f"This vLLM does not take the value of {_VARIABLE}. Set it to 0 or 1") from None
    if setting is False:
        return Vllm(model)
    load_plugins()
    given = GivenFlags(model)
    is_rust, reason = (True, None) if setting else _choice_of_auto(model, given)
    if not is_rust:
        return Vllm(model, (f"with {_VARIABLE}=auto, vLLM takes its Python front end ({reason})",))
    with driving():
        binary = internals.rust_front_end_path()
    if binary is None:
        raise Unavailable(f"{_VARIABLE} asks for vLLM's Rust front end, and this vLLM has no vllm-rs")
    return ChosenRustFrontEnd(model, binary)


def _choice_of_auto(model: Json, given: GivenFlags) -> tuple[bool, str | None]:
    with driving():
        choose = internals.front_end_chooser()
    args = parse(vllm_config.folder_with_config(model), [*given.words(), *flags_of_our_options(model)])
    uses_our_plugin = model["tokenizer_mode"] == "parity" or os.environ.get("PARITY_USE_RUST") == "1"
    try:
        return choose(args, uses_our_plugin)
    except Exception as error:
        raise Unavailable(
            f"vLLM cannot tell here which front end {_VARIABLE}=auto takes. Set it to 0 or 1, here and "
            f"where you serve. What failed: {error}"
        ) from None
