"""The flags of a `vllm serve` line, as far as they can be read without vLLM.

vLLM's own parser decides what they mean. This module only lists them, for the report and for the gate.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from parity.backends.worker.vllm_flags import (
    CONFIG,
    FLAG,
    MODEL,
    NEEDED_BY_ADAPTERS,
    OFF_BY_DEFAULT,
    grouped,
    is_harmless,
    is_same_model,
    spelled,
    with_dashes,
)
from parity.errors import InputError
from parity.models.files import digest_files, list_files
from parity.models.locate import Model, model_in_folder
from parity.models.weights import is_same_adapter
from parity.storage import read_text

CONTEXT, TOKENIZER_MODE = "--max-model-len", "--tokenizer-mode"
TOKENIZER, CHAT_TEMPLATE = "--tokenizer", "--chat-template"
TEMPLATE_ARGUMENTS, LORA_MODULES = "--default-chat-template-kwargs", "--lora-modules"
_HIDDEN = "***"
_SECRET_PART = re.compile(
    r"(api|access|private)[-_]?key|^--api-ke?$|(auth|access|session)[-_]?token|hf[-_]?to(ke?n?)?"
    r"|secret(key|token)?|password|credential",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(rf"({_SECRET_PART.pattern})s?(?!(?-i:[a-z]))", re.IGNORECASE)
_IN_THE_PROMPT = (CHAT_TEMPLATE, TEMPLATE_ARGUMENTS)
_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_NAMING_FILES = (
    *(CONFIG, MODEL, "--chat-template", "--tokenizer", "--hf-config-path", "--generation-config"),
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
_START_OF_ANOTHER = (CONFIG, MODEL, TOKENIZER, CHAT_TEMPLATE, "--reasoning-parser")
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
        needed = NEEDED_BY_ADAPTERS if LORA_MODULES in self.files else ()
        return {
            flag: values
            for flag, values in self.flags.items()
            if not (flag == CONFIG or (is_harmless(flag) and flag not in needed) or _is_ignored(flag))
            and not (flag.startswith("--no-") and flag.removeprefix("--no-") in OFF_BY_DEFAULT)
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
        flags = {flag: values for flag, values in self.flags.items() if _abbreviates(flag, *_OF_STOP_IDS)}
        return ServeFlags(flags, {flag: digest for flag, digest in self.files.items() if flag in flags})

    def source_of_stop_ids(self) -> str | None:
        """`--generation-config vllm` and `--override-generation-config` change only how vLLM samples."""
        for name in _OF_STOP_IDS:
            given = [
                value for flag, values in self.flags.items() if _abbreviates(flag, name) for value in values
            ]
            if given and given[-1] not in ("auto", "vllm"):
                return given[-1]
        return None

    def value(self, name: str) -> Any:
        """Returns what a flag is set to, in any spelling: True for a switch, and None if it is not given."""
        given = [values for flag, values in _parsed(self.significant).items() if _abbreviates(flag, name)]
        return (given[-1] or [True])[-1] if given else None

    def names_what_has_no_digest(self) -> bool:
        """Tells whether a flag names something that may change unseen, such as a hub id."""
        named = [flag for flag, values in self.flags.items() if values and _names_files(flag)]
        is_word = {
            flag: self.flags[flag][0] in ("auto", "vllm") or "{" in self.flags[flag][0] for flag in named
        }
        return any(flag not in self.files and not is_word[flag] for flag in named) or not all(
            os.path.isdir(path)  # noqa: PTH112
            for _, path in self.adapters()
        )

    def in_mode(self, mode: str) -> "ServeFlags":
        return ServeFlags(self.flags | {TOKENIZER_MODE: [mode]}, self.files)

    def adapters(self) -> list[tuple[str, str]]:
        """Returns the name and the path of each adapter in `--lora-modules`."""
        given = (values for flag, values in self.flags.items() if _abbreviates(flag, LORA_MODULES))
        return [adapter for values in given for adapter in map(_adapter, values) if adapter]

    def copies_of(self, adapter: Model) -> list[Model]:
        """Returns the folders of `--lora-modules` that hold this adapter."""
        folders = (model_in_folder(Path(path)) for _, path in self.adapters() if os.path.isdir(path))  # noqa: PTH112
        return [each for each in folders if is_same_adapter(each, adapter)]

    def without(self, flags: Collection[str]) -> "ServeFlags":
        return ServeFlags({flag: values for flag, values in self.flags.items() if flag not in flags})

    def words(self) -> tuple[str, ...]:
        """Returns a command line with the significant flags, which needs no config file and no model."""
        flags = self.without([MODEL]).significant
        return tuple(word for flag, values in flags.items() for word in spelled(flag, values))

    def other_model(self, name: str, digests: Mapping[str, str]) -> str | None:
        """Returns what `--model` names, unless that is this model or a folder with its tokenizer files."""
        if self.files.get(MODEL) == _joint_digest(digests):
            return None
        return next((each for each in self.flags.get(MODEL, ()) if not is_same_model(each, name)), None)

    def differences(self, other: "ServeFlags", harmless_too: bool = False) -> list[str]:
        """Returns the significant flags that differ. A file counts by its content, wherever it lies."""
        if LORA_MODULES in self.flags and LORA_MODULES not in self.files:
            # An earlier release recorded only the adapters' paths.
            files = {flag: digest for flag, digest in other.files.items() if flag != LORA_MODULES}
            other = ServeFlags(other.flags, files)
        ours, theirs = self._meanings(harmless_too), other._meanings(harmless_too)
        earlier = other._as_recorded_earlier(self)._meanings(harmless_too)
        return [flag for flag in ours | theirs if ours.get(flag) not in (theirs.get(flag), earlier.get(flag))]

    def meanings(self) -> dict[str, str]:
        """Returns each flag's value in one spelling. A file counts by its content, wherever it lies."""
        return {
            flag: self.files.get(flag) or json.dumps(values, sort_keys=True)
            for flag, values in _parsed(self.flags).items()
        }

    def _as_recorded_earlier(self, checked: "ServeFlags") -> "ServeFlags":
        """Earlier reports hide more values, and take an ignored line of the same config for a flag."""
        same_config = checked.files.get(CONFIG) == self.files.get(CONFIG)
        flags = {
            with_dashes(flag) if same_config and flag not in checked.flags else flag: [
                _HIDDEN if _SECRET_PART.search(flag) else _scrubbed(each, _SECRET_PART) for each in values
            ]
            for flag, values in self.flags.items()
        }
        return ServeFlags(flags, self.files)

    def _meanings(self, harmless_too: bool) -> dict[str, str]:
        harmless = {
            flag: values
            for flag, values in self.flags.items()
            if harmless_too and is_harmless(flag) and not _is_ignored(flag)
        }
        return ServeFlags(self.significant | harmless, self.files).meanings()


def _parsed(flags: Flags) -> dict[str, list[Any]]:
    """As in vLLM, a flag's dotted keys make one object, which replaces any that is given whole."""
    whole: dict[str, list[Any]] = {}
    dotted: dict[str, Any] = {}
    for flag, values in flags.items():
        *path, key = flag.removesuffix("+").split(".")
        if not path or len(values) != 1:
            whole[flag] = list(map(_as_length if flag == CONTEXT else _as_json, values))
            continue
        members = dotted
        for step in path:
            if not isinstance(members.get(step), dict):
                members[step] = {}
            members = members[step]
        members[key] = values[0].split(",") if flag.endswith("+") else _as_size(values[0])
    return whole | {flag: [members] for flag, members in dotted.items()}


def _as_length(value: str) -> Any:
    return -1 if value.lower() == "auto" else _as_size(value)


def _as_size(value: str) -> Any:
    """To vLLM, 8k is 8000 and 8K is 8192."""
    if not re.fullmatch(r"\d{1,15}((\.\d+)?[kmgt]|[KMGT])", value):
        return _as_json(value)
    unit = (1024 if value[-1].isupper() else 1000) ** ("kmgt".index(value[-1].lower()) + 1)
    return int(float(value[:-1]) * unit)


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
    flags = {
        flag: values if _is_in_the_prompt(flag) else list(map(_scrubbed, _hidden(flag, values)))
        for flag, values in last.values()
    }
    digests = {flag: digest_of(values[0]) for flag, values in last.values() if values and _names_files(flag)}
    if adapters := ServeFlags(flags).adapters():
        digests[LORA_MODULES] = _joint_digest({name: digest_of(path) or path for name, path in adapters})
    return ServeFlags(flags, {flag: digest for flag, digest in digests.items() if digest})


def _adapter(value: str) -> tuple[str, str] | None:
    """vLLM takes NAME=PATH, or a JSON object."""
    if isinstance(given := _as_json(value), dict):
        return str(given.get("name")), str(given.get("path"))
    name, equals, path = value.partition("=")
    return (name, path) if equals else None


def replayable_words(recorded: ServeFlags) -> tuple[str, ...] | None:
    """Returns the words of flags that came from a file, or None if one of them might run code."""
    words = recorded.words()
    return words if all(_base(flag) in _RUNS_NO_CODE for flag, _ in grouped(words)) else None


def _base(flag: str) -> str:
    """vLLM takes a JSON value's keys one by one too, as in `--hf-overrides.model_type llama`."""
    return flag.partition(".")[0]


def _is_ignored(flag: str) -> bool:
    """vLLM ignores `a_b: false` in a config. It is the only flag that is recorded with its underscores."""
    return "_" in _base(flag)


def _is_in_the_prompt(flag: str) -> bool:
    """Such a value is never hidden, since the gate must see any difference in it."""
    return _abbreviates(_base(flag), *_IN_THE_PROMPT)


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
        raise InputError(f"{values[0]}{place}: this is not valid YAML. Fix it.") from None
    if not isinstance(document, dict):
        raise InputError(f"{values[0]} holds no flags. Write each as `name: value`, on a line of its own.")
    for key, value in document.items():
        if isinstance(value, bool):
            yield with_dashes(f"--{key}") if value else f"--no-{key}", []
        elif isinstance(value, dict):
            yield with_dashes(f"--{key}"), [json.dumps(value, default=str)]
        else:
            yield with_dashes(f"--{key}"), list(map(str, value if isinstance(value, list) else [value]))


def _hidden(flag: str, values: list[str]) -> list[str]:
    return [_HIDDEN for _ in values] if _SECRET_NAME.search(flag) and not _is_in_the_prompt(flag) else values


def _scrubbed(value: str, names: re.Pattern[str] = _SECRET_NAME) -> str:
    """Hides the secrets inside a value: in a JSON object, and in a URL."""

    def hide(members: dict[str, Any]) -> dict[str, Any]:
        return {key: _HIDDEN if names.search(key) else each for key, each in members.items()}

    if names.search(value) and isinstance(_as_json(value), dict):
        value = json.dumps(json.loads(value, object_hook=hide))
    return _LOGIN.sub(_HIDDEN, value)


def _as_json(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _abbreviates(flag: str, *names: str) -> bool:
    """vLLM takes any unambiguous start of a flag's name, unless that is the whole name of another."""
    if flag in _START_OF_ANOTHER:
        return flag in names
    return flag.startswith("--") and any(name.startswith(flag) for name in names)


def _names_files(flag: str) -> bool:
    return _abbreviates(flag, *_NAMING_FILES)


def located_path(value: str, folder: Path | None, may_be_a_name: bool = True) -> str:
    """Starts a relative path at `folder`. What is not there may be a hub ID, and stays as it is."""
    path = os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if folder is not None and not Path(path).is_absolute():
        beside = os.path.relpath(folder / path) if path else path
        return beside if not may_be_a_name or os.path.exists(beside) else path  # noqa: PTH110
    return path


def _located(flag: str, values: list[str], folder: Path | None) -> list[str]:
    if not (_names_files(flag) or flag == LORA_MODULES):
        return values

    def locate(value: str) -> str:
        return located_path(value, folder, flag != CONFIG)

    def locate_adapter(value: str) -> str:
        if (adapter := _adapter(value)) is None or (path := locate(adapter[1])) == adapter[1]:
            return value
        given = _as_json(value)
        return json.dumps((given if isinstance(given, dict) else {"name": adapter[0]}) | {"path": path})

    return list(map(locate_adapter if flag == LORA_MODULES else locate, values))


def _joint_digest(digests: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(digests), sort_keys=True).encode()).hexdigest()


def digest_of(value: str) -> str | None:
    """Returns None for a value that is no path, such as a hub id or a template written out."""
    path = Path(value)
    # `os.path` answers False for a name that is too long, where `Path` raises.
    if os.path.isfile(value):  # noqa: PTH113
        return digest_files(path.parent, [path.name])[path.name]
    if os.path.isdir(value):  # noqa: PTH112
        return _joint_digest(digest_files(path, list_files(path)))
    return None
