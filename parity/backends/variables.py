"""The environment variables that are part of a deployment, as its flags are. It needs no vLLM."""

import os
from collections.abc import Mapping
from functools import cache
from importlib import metadata

from parity.backends.serve_args import digest_of
from parity.backends.worker.sglang_flags import plain_value

TOKENIZER_SWITCHES = ("PARITY_USE_RUST", "NRL_USE_FASTOKENS", "VLLM_USE_FASTOKENS")
"""These change which tokenizer a process runs on, so they must never reach the reference."""
_OFF_BY_DEFAULT = (
    *TOKENIZER_SWITCHES,
    "VLLM_USE_RUST_FRONTEND",
    "VLLM_USE_MODELSCOPE",
    "VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS",
)
_NAMING_FILES = ("VLLM_RUST_FRONTEND_PATH", "VLLM_MODEL_REDIRECT_PATH")
SWITCHES = (
    *_OFF_BY_DEFAULT,
    "VLLM_SYSTEM_START_DATE",
    "VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS",
    *_NAMING_FILES,
    "VLLM_PLUGINS",
)
"""Every variable that may change a prompt's IDs or a reply's text in vLLM. Reports record them."""
SGLANG_SWITCHES = {
    "SGLANG_DEFAULT_THINKING": "0",
    "SGLANG_DSV4_REASONING_EFFORT": "",
    "SGLANG_DSV41_REASONING_EFFORT": "",
    "SGLANG_INKLING_DEFAULT_REASONING_EFFORT": "0.9",
    "SGLANG_FORWARD_UNKNOWN_TOOLS": "0",
    "SGLANG_TOOL_STRICT_LEVEL": "0",
    "SGLANG_PATCH_TOKENIZER": "1",
    "SGLANG_PARALLEL_PROMPT_ENCODE": "1",
    "SGLANG_RUST_SERVER": "0",
    "SGLANG_USE_MODELSCOPE": "0",
    "SGLANG_PLUGINS": "",
}
"""The same for SGLang, each with its default. Reports record those that are set."""

Variables = Mapping[str, str | None]


def current_variables() -> dict[str, str | None]:
    files = {_digest_key(name): digest_of(path) for name in _NAMING_FILES if (path := os.environ.get(name))}
    of_sglang = {name: os.environ[name] for name in SGLANG_SWITCHES if name in os.environ}
    return {name: os.environ.get(name) for name in SWITCHES} | files | of_sglang


@cache
def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _digest_key(name: str) -> str:
    return f"{name} (SHA-256)"


def variables_with_changed_files(checked: Variables, deployed: Variables) -> list[str]:
    """An earlier report has no digests, so only its paths are compared."""
    return [
        name
        for name in _NAMING_FILES
        if (key := _digest_key(name)) in checked
        and checked.get(name) == deployed.get(name)
        and checked[key] != deployed.get(key)
    ]


def differing_variables(checked: Variables, deployed: Variables) -> list[str]:
    names = [name for name in SWITCHES if _meaning(name, checked) != _meaning(name, deployed)]
    if checked.keys() <= set(TOKENIZER_SWITCHES):
        # The first release recorded only these, and its reports passed where none of them was set.
        return [name for name in names if _meaning(name, deployed) is not None]
    return names


def differing_sglang_variables(checked: Variables, deployed: Variables) -> list[str]:
    def meaning(name: str, variables: Variables) -> str:
        return plain_value(variables.get(name) or SGLANG_SWITCHES[name])

    return [name for name in SGLANG_SWITCHES if meaning(name, checked) != meaning(name, deployed)]


def _meaning(name: str, variables: Variables) -> str | None:
    value = variables.get(name)
    if value is None or name not in _OFF_BY_DEFAULT:
        return value
    return None if value.strip() in ("", "0") else value.strip().lower()


def lets_vllm_choose_front_end(variables: Variables) -> bool:
    return _meaning("VLLM_USE_RUST_FRONTEND", variables) == "auto"
