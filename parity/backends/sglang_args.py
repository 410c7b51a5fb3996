"""The flags of a `sglang serve` line. SGLang's own parser decides what they mean."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from parity.backends.serve_args import (
    CHAT_TEMPLATE,
    LORA_MODULES,
    TEMPLATE_ARGUMENTS,
    TOKENIZER,
    ServeFlags,
    digest_of,
    located_path,
    read_serve_flags,
    split_serve_args,
)
from parity.backends.worker.sglang_flags import is_of_the_engine
from parity.backends.worker.vllm_flags import grouped, spelled
from parity.errors import InputError

MODEL_FLAGS = ("--model-path", "--model")
_NAMING_FILES = (*MODEL_FLAGS, "--chat-template", "--completion-template", "--tokenizer-path", "--config")
_OWN_PATHS = {"--model-path", "--completion-template", "--tokenizer-path", "--lora-paths"}
"""These flags take paths, and vLLM has none of their names."""
_RUN_NO_CODE = (
    *("--tool-call-parser", "--reasoning-parser", "--default-chat-template-kwargs", "--tokenizer-mode"),
    *(
        "--context-length",
        "--max-total-tokens",
        "--allow-auto-truncate",
        "--served-model-name",
        "--tp",
        "--tp-size",
        "--dp",
        "--dp-size",
        "--host",
        "--port",
    ),
    *("--mem-fraction-static", "--api-key", "--dtype"),
)


def split_sglang_args(given: str | Sequence[str], folder: Path | None = None) -> tuple[str, ...]:
    """Returns the words without secrets. They are split as vLLM's are, and only the messages differ."""
    try:
        words = split_serve_args(given, folder)
        flags = read_serve_flags(words).flags
    except InputError as error:
        message = str(error).replace("--serve-args", "--sglang-args").replace("vLLM", "SGLang")
        raise InputError(message.replace("vllm serve MODEL", "sglang serve --model-path MODEL")) from None
    for flag in flags.keys() & _OWN_PATHS:
        named = (each.rpartition("=") if flag == "--lora-paths" else ("", "", each) for each in flags[flag])
        flags[flag] = [name + sign + located_path(path, folder) for name, sign, path in named]
    return tuple(word for flag, values in flags.items() for word in spelled(flag, values))


def read_sglang_flags(given: str | Sequence[str]) -> ServeFlags:
    """Returns the flags that may change IDs or text, with the files that they name as they are now."""
    flags = {
        flag: values
        for flag, values in grouped(split_sglang_args(given))
        if not (is_of_the_engine(flag) or flag == "--served-model-name")
    }
    # SGLang takes any unambiguous start of a flag's name.
    naming = (flag for flag in flags if flags[flag] and any(name.startswith(flag) for name in _NAMING_FILES))
    return ServeFlags(flags, {flag: digest for flag in naming if (digest := digest_of(flags[flag][0]))})


def as_vllm_flags(given: ServeFlags) -> ServeFlags:
    """Returns those of SGLang's flags that say what is served, as the flags of vLLM that say the same."""
    flags = {}
    for flag, values in given.flags.items():
        if "--is-embedding".startswith(flag):
            flags["--runner"] = ["pooling"]
        elif "--tokenizer-path".startswith(flag):
            flags[TOKENIZER] = values
        elif "--lora-paths".startswith(flag):
            flags[LORA_MODULES] = list(map(_named_adapter, values))
        # Any other value names a conversation format of SGLang's own, which is no Jinja template.
        elif CHAT_TEMPLATE.startswith(flag) and "".join(values).endswith(".jinja"):
            flags[CHAT_TEMPLATE] = values
        elif TEMPLATE_ARGUMENTS.startswith(flag):
            flags[TEMPLATE_ARGUMENTS] = values
    return ServeFlags(flags)


def _named_adapter(value: str) -> str:
    """SGLang takes PATH, NAME=PATH or a JSON object."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return "{lora_name}={lora_path}".format_map(json.loads(value))
    return value if "=" in value else f"{value}={value}"


def without_flag(words: Sequence[str], name: str) -> tuple[str, ...]:
    return tuple(word for flag, values in grouped(words) if flag != name for word in spelled(flag, values))


def can_be_replayed(words: Sequence[str]) -> bool:
    """Tells whether flags that came from a report or a repro file are known to run no code."""
    return all(flag in _RUN_NO_CODE for flag, _ in grouped(words))
