"""Starts vLLM's GPU-less front end as `vllm launch render` does, from the flags of a `vllm serve` line."""

from __future__ import annotations

import asyncio
import inspect
import socket
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .vllm_no_device import TokenizerOnly, skip_model_code

# isort: split
from huggingface_hub import constants as hub
from starlette.datastructures import State
from vllm.config import ModelConfig
from vllm.entrypoints.cli import launch
from vllm.plugins import load_general_plugins
from vllm.renderers import base as renderer_base
from vllm.transformers_utils import config as config_loading

from . import vllm_config
from .adapter import BadUsage, Json, Unavailable, Unsupported
from .vllm_flags import is_harmless
from .vllm_parser import parse_serve_args


def _arguments(model: Json, flags: list[str], config_folder: str) -> Namespace:
    # A template in a request is one of our own experiments.
    trusted = [*flags, "--trust-request-chat-template"]
    args = parse_serve_args(
        model["name"], trusted, lambda name: is_harmless(name) and name != "trust_request_chat_template"
    )
    args.model, args.served_model_name = config_folder, [model["name"]]
    on_hub = model["source"] != model["folder"]
    if on_hub and args.revision:
        args.model = model["source"]
    elif args.tokenizer is None:
        # Offline, vLLM too reads the cached folder, in which it sees the files that the hub would list.
        by_name = on_hub and not hub.HF_HUB_OFFLINE
        args.tokenizer = model["source"] if by_name else vllm_config.folder_as_served(model)
        args.tokenizer_revision = args.tokenizer_revision or model["revision"]
    if model["tokenizer_mode"] != "auto":
        args.tokenizer_mode = model["tokenizer_mode"]
    args.trust_remote_code = args.trust_remote_code or model["trust_remote_code"]
    args.runner = "generate" if args.runner == "auto" else args.runner
    args.renderer_num_workers = 1
    return args


def _config_folders(model: Json) -> Iterator[str]:
    """The model's own config if vLLM can read it here, and then one that keeps its type and architecture."""
    if vllm_config.has_whole_config(model):
        yield vllm_config.folder_as_served(model)
    model_type = vllm_config.own_config(model).get("model_type") or "llama"
    folder = vllm_config.stand_in_folder(model, model_type, TokenizerOnly.__name__)
    try:
        config_loading.get_config(folder, trust_remote_code=False)
    except Exception:
        # vLLM picks nothing by a type that it cannot read. The loader reads the folder's own config.
        folder = vllm_config.stand_in_folder(model, "llama", TokenizerOnly.__name__)
    yield folder


@contextmanager
def _without_needless_waits(args: Namespace) -> Iterator[None]:
    """Shortens the steps of vLLM's start-up that bear on no answer. Another version may lack any of them."""
    shortcuts: list[tuple[object, str, Callable[[Any], Any]]] = [
        # The pool of deep copies of the tokenizer grows on demand, and each copy takes as long as a load.
        (renderer_base, "maybe_make_thread_pool", lambda fill: lambda tokenizer, copies: fill(tokenizer)),
        # This imports the GPU kernels, and the front end then throws its result away.
        (ModelConfig, "_verify_quantization", lambda _: lambda config: None),
    ]
    if Path(args.tokenizer or args.model).is_dir():
        # vLLM sleeps for two seconds before it looks again for a config that the folder does not have.
        shortcuts.append((config_loading, "with_retry", lambda retry: partial(retry, retry_delay=0)))
    with ExitStack() as patches:
        for owner, name, shorten in shortcuts:
            if hasattr(owner, name):
                patches.enter_context(patch.object(owner, name, shorten(getattr(owner, name))))
        yield


def _state_of_server(args: Namespace, loop: asyncio.AbstractEventLoop) -> Any:
    """Runs vLLM's own start-up, less the socket and the web application."""
    state = State()
    entry = launch.run_launch_fastapi.__globals__
    fill_state = entry["build_and_serve_renderer"].__globals__["init_render_app_state"]

    async def build(config: Any, address: str, sock: socket.socket, args: Namespace) -> Any:
        await fill_state(config, state, args)
        return asyncio.sleep(0)

    with (
        _without_needless_waits(args),
        patch.dict(entry, build_and_serve_renderer=build),
        patch.dict(
            inspect.unwrap(entry["setup_server"]).__globals__,
            create_server_socket=lambda *_, **__: socket.socket(),
            log_non_default_args=lambda _: None,
        ),
    ):
        loop.run_until_complete(launch.run_launch_fastapi(args))
    return state


def start(model: Json, loop: asyncio.AbstractEventLoop) -> Any:
    """The state of vLLM's web application: its `args`, `vllm_config`, renderers and request handlers."""
    load_general_plugins()
    skip_model_code(vllm_config.architectures(model))
    flags = list(model.get("serve_args", ()))
    for folder in _config_folders(model):
        try:
            return _state_of_server(_arguments(model, flags, folder), loop)
        except (BadUsage, Unavailable, Unsupported, ImportError):
            raise
        except Exception as error:
            failure = error
        if flags and _starts(_arguments(model, [], folder), loop):
            raise BadUsage(f"vLLM does not start with these --serve-args: {failure}")
    raise failure


def _starts(args: Namespace, loop: asyncio.AbstractEventLoop) -> bool:
    try:
        _state_of_server(args, loop)
    except Exception:
        return False
    return True
