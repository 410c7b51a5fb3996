"""The releases of vLLM that we can drive, and all that differs between them. It needs no vLLM to import."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .adapter import BadUsage, Unavailable, Unsupported

OLDEST, NEWEST = "0.26", "0.36"

_BEFORE_0_29 = "vllm.entrypoints.openai.api_server"
# The modules that have defined each name, the newest first. A nightly build lies between two releases,
# so its version does not tell which one it has.
_HOMES = {
    "build_app": ("vllm.entrypoints.launchers.app", _BEFORE_0_29),
    "init_app_state": ("vllm.entrypoints.launchers.api_server.app_state", _BEFORE_0_29),
    "run_server": ("vllm.entrypoints.launchers.api_server.entry", _BEFORE_0_29),
    "setup_server": ("vllm.entrypoints.launchers.launcher", _BEFORE_0_29),
    "maybe_make_thread_pool": ("vllm.renderers.base", "vllm.renderers.hf"),  # It moved in 0.35.
}
STATISTICS_KEYWORDS = ("collect_stats", "log_stats")
"""`OutputProcessor` requires one of these: the first since 0.35, and the second before."""
_DERENDER_SEES_PROMPT_SINCE = (0, 35)


def home_of(name: str) -> Any:
    """Returns the module that holds this name in the installed vLLM."""
    for module in filter(_exists, _HOMES[name]):
        if name in vars(import_module(module)):
            return import_module(module)
    raise ImportError(f"{name} is in none of {', '.join(_HOMES[name])}")


def _exists(module: str) -> bool:
    parent = module.rpartition(".")[0]
    return (not parent or _exists(parent)) and find_spec(module) is not None


def derender_ignores_prompt(version: str) -> bool:
    """Tells whether a server is so old that its derender routes take no `prompt_token_ids`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _DERENDER_SEES_PROMPT_SINCE


def cannot_drive(version: str, problem: str) -> Unavailable:
    return Unavailable(
        f"vLLM {version} cannot be checked. This tokenizer-parity works with vLLM {OLDEST} to {NEWEST}: "
        f"install one of those, or upgrade tokenizer-parity. What failed: {problem}"
    )


@contextmanager
def driving() -> Iterator[None]:
    """Surrounds calls into vLLM that no model and no input can make fail, so that a failure is no answer."""
    import vllm

    try:
        yield
    except (BadUsage, Unavailable, Unsupported):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "."):
            raise  # A whole package is missing, and the worker says how to install it.
        raise cannot_drive(vllm.__version__, f"{type(error).__name__}: {error}") from None
