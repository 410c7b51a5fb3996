"""The flags of a `vllm serve` line, as far as they can be read without vLLM.

vLLM's own parser decides what they mean. This module only lists them, for the report and for the gate.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from parity.backends.worker.vllm_flags import CONFIG, FLAG, MODEL, grouped, is_harmless, spelled, with_dashes
from parity.errors import InputError
from parity.models.files import digest_files, list_files
from parity.storage import read_text

CONTEXT, TOKENIZER_MODE = "--max-model-len", "--tokenizer-mode"
_HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(api|access|private)[-_]?key|^--api-ke?$|(auth|access|session)[-_]?token|hf[-_]?to|secret|password|credential",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_NAMING_FILES = (
    *(CONFIG, "--chat-template", "--tokenizer", "--hf-config-path", "--generation-config"),
    *("--tool-parser-plugin", "--reasoning-parser-plugin"),
)
_RUNS_NO_CODE = (
    *("--chat-template", "--chat-template-content-format", "--default-chat-template-kwargs"),
    *("--reasoning-effort-map", "--exclude-tools-when-tool-choice-none", "--enable-auto-tool-choice"),
    *("--tool-call-parser", "--reasoning-parser", "--tokenizer", "--tokenizer-revision", TOKENIZER_MODE),
    *("--revision", "--hf-overrides", "--generation-config", "--override-generation-config"),
    *(CONTEXT, "--lora-modules", "--config-format", "--tool-strict-level", "--cohere-format"),
    *("--disable-sliding-window", "--language-model-only", "--limit-mm-per-prompt", "--mm-processor-kwargs"),
    "--media-io-kwargs",
)
_AUTO_BY_DEFAULT = (TOKENIZER_MODE, "--chat-template-content-format", "--generation-config")
_OF_STOP_IDS = ("--generation-config", "--hf-config-path")

Flags = dict[str, list[str]]


class ServeFlags(msgspec.Struct, frozen=True, omit_defaults=True):
    """The flags of `vllm serve` that a run was given."""

    flags: Flags = {}
    """Each flag with its values, those of `--config` included. A key or a password stands as `***`."""
    files: dict[str, str] = {}
    """For each flag that names a file, its SHA-256. A folder has one digest for its tokenizer files."""

    @property
    def significant(self) -> Flags:
        """The flags that may change IDs or text."""
        return {
            flag: values
            for flag, values in self.flags.items()
            if not (flag == CONFIG or is_harmless(flag))
            and not (flag in _AUTO_BY_DEFAULT and values == ["auto"])
        }

    def tokenizer_mode(self, option: str) -> str:
        """Returns the mode that these flags or our own `--tokenizer-mode` choose."""
        modes = {mode.lower() for mode in (*self.flags.get(TOKENIZER_MODE, ()), option)} - {"auto"}
        if len(modes) > 1:
            raise InputError(f"{TOKENIZER_MODE} is both {' and '.join(sorted(modes))}. Give it once.")
        return next(iter(modes), "auto")

    def of_stop_ids(self) -> "ServeFlags":
        """Returns the flags that may make vLLM read its stop IDs from another folder than the model's."""
        others = [flag for flag in self.flags if not any(_abbreviates(flag, name) for name in _OF_STOP_IDS)]
        files = {flag: digest for flag, digest in self.files.items() if flag not in others}
        return ServeFlags(self.without(others).flags, files)

    def source_of_stop_ids(self) -> str | None:
        """`--generation-config vllm` and `--override-generation-config` change only how vLLM samples."""
        for name in _OF_STOP_IDS:
            given = [
                value for flag, values in self.flags.items() if _abbreviates(flag, name) for value in values
            ]
            if given and given[-1] not in ("auto", "vllm"):
                return given[-1]
        return None

    def in_mode(self, mode: str) -> "ServeFlags":
        return ServeFlags(self.flags | {TOKENIZER_MODE: [mode]}, self.files)

    def without(self, flags: Collection[str]) -> "ServeFlags":
        return ServeFlags({flag: values for flag, values in self.flags.items() if flag not in flags})

    def words(self) -> tuple[str, ...]:
        """Returns a command line with the significant flags, which needs no config file and no model."""
        flags = self.without([MODEL]).significant
        return tuple(word for flag, values in flags.items() for word in spelled(flag, values))

    def differences(self, other: "ServeFlags", harmless_too: bool = False) -> list[str]:
        """Returns the significant flags that differ. A file counts by its content, wherever it lies."""
        ours, theirs = self._meanings(harmless_too), other._meanings(harmless_too)
        return [flag for flag in ours | theirs if ours.get(flag) != theirs.get(flag)]

    def _meanings(self, harmless_too: bool) -> dict[str, str]:
        harmless = {flag: values for flag, values in self.flags.items() if harmless_too and is_harmless(flag)}
        return {
            flag: self.files.get(flag) or json.dumps(list(map(_as_json, values)), sort_keys=True)
            for flag, values in (self.significant | harmless).items()
        }


def split_serve_args(given: str | Sequence[str], folder: Path | None = None) -> tuple[str, ...]:
    """Returns the words for vLLM's parser, without secrets. Relative paths start at `folder`, if given."""
    try:
        words = shlex.split(given.replace("\\\n", " ")) if isinstance(given, str) else list(given)
    except ValueError as error:
        raise InputError(f"--serve-args cannot be split into words: {error}. Check its quotes.") from None
    if words and not FLAG.fullmatch(words[0]):
        raise InputError(
            "--serve-args must start with a flag. Give only the ARGS of `vllm serve MODEL ARGS`."
        )
    if any(word.startswith(f"{CONFIG}=") for word in words):
        raise InputError(
            f"vLLM reads no file that is named as {CONFIG}=FILE. Write {CONFIG} FILE, there too."
        )
    located = [(flag, _located(flag, _hidden(flag, values), folder)) for flag, values in grouped(words)]
    # vLLM would look for the files that a config names in the working directory.
    in_config = [each for flag, values in located if flag == CONFIG for each in _config_flags(values)]
    moved = [
        (flag, found) for flag, values in in_config if (found := _located(flag, values, folder)) != values
    ]
    return tuple(word for flag, values in moved + located for word in spelled(flag, values))


def read_serve_flags(words: Sequence[str]) -> ServeFlags:
    given = list(grouped(words))
    in_config = [each for flag, values in given if flag == CONFIG for each in _config_flags(values)]
    # A later flag overrides an earlier one, also its opposite, and the command line overrides the config.
    last = {
        re.sub(r"^--(no-)?(enable-|disable-)?", "", flag): (flag, values)
        for flag, values in in_config + given
    }
    flags = {flag: [_scrubbed(each) for each in _hidden(flag, values)] for flag, values in last.values()}
    digests = {flag: _digest(values[0]) for flag, values in last.values() if values and _names_files(flag)}
    return ServeFlags(flags, {flag: digest for flag, digest in digests.items() if digest})


def replayable_words(recorded: ServeFlags) -> tuple[str, ...] | None:
    """Returns the words of flags that came from a file, or None if one of them might run code."""
    words = recorded.words()
    return words if all(_base(flag) in _RUNS_NO_CODE for flag, _ in grouped(words)) else None


def _base(flag: str) -> str:
    """vLLM takes a JSON value's keys one by one too, as in `--hf-overrides.model_type llama`."""
    return flag.partition(".")[0]


def _config_flags(values: list[str]) -> Iterator[tuple[str, list[str]]]:
    import yaml

    if len(values) != 1:
        raise InputError(f"{CONFIG} in --serve-args takes one YAML file.")
    try:
        document = yaml.safe_load(read_text(Path(values[0])))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The library's message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{values[0]}{place}: this is not valid YAML. Mend it.") from None
    if not isinstance(document, dict):
        raise InputError(f"{values[0]} holds no flags. Write each as `name: value`, on a line of its own.")
    for key, value in document.items():
        if isinstance(value, bool):
            yield with_dashes(f"--{key}" if value else f"--no-{key}"), []
        elif isinstance(value, dict):
            yield with_dashes(f"--{key}"), [json.dumps(value, default=str)]
        else:
            yield with_dashes(f"--{key}"), list(map(str, value if isinstance(value, list) else [value]))


def _hidden(flag: str, values: list[str]) -> list[str]:
    return [_HIDDEN for _ in values] if _SECRET_NAME.search(flag) else values


def _scrubbed(value: str) -> str:
    """Hides the secrets inside a value: in a JSON object, and in a URL."""

    def hide(members: dict[str, Any]) -> dict[str, Any]:
        return {key: _HIDDEN if _SECRET_NAME.search(key) else each for key, each in members.items()}

    if _SECRET_NAME.search(value) and isinstance(_as_json(value), dict):
        value = json.dumps(json.loads(value, object_hook=hide))
    return _LOGIN.sub(_HIDDEN, value)


def _as_json(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _abbreviates(flag: str, name: str) -> bool:
    return flag.startswith("--") and name.startswith(flag)


def _names_files(flag: str) -> bool:
    """vLLM takes any unambiguous start of a flag's name."""
    return any(name.startswith(flag) for name in _NAMING_FILES)


def _located(flag: str, values: list[str], folder: Path | None) -> list[str]:
    if not _names_files(flag):
        return values

    def locate(value: str) -> str:
        path = os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        if folder is not None and not Path(path).is_absolute():
            beside = os.path.relpath(folder / path) if path else path
            return beside if flag == CONFIG or os.path.exists(beside) else path  # noqa: PTH110
        return path

    return list(map(locate, values))


def _digest(value: str) -> str | None:
    """Returns None for a value that is no path, such as a hub id or a template written out."""
    path = Path(value)
    # `os.path` answers False for a name that is too long, where `Path` raises.
    if os.path.isfile(value):  # noqa: PTH113
        return digest_files(path.parent, [path.name])[path.name]
    if os.path.isdir(value):  # noqa: PTH112
        return hashlib.sha256(json.dumps(digest_files(path, list_files(path))).encode()).hexdigest()
    return None
