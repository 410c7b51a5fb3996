"""Decides which files of a model folder can affect tokenization, and checks that they are readable."""

import hashlib
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from parity.errors import InputError
from parity.storage import decode_text, parse_json, read_bytes, read_json

TOKENIZER_CONFIG = "tokenizer_config.json"
CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
MISTRAL_CONFIG, ADAPTER_CONFIG = "params.json", "adapter_config.json"
SNAPSHOT = "parity_snapshot.jsonl"
"""It travels with a model, and no loader reads it."""
_VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.*.json",
    "tokenizer.model*",
    "tekken*.json",
    "vocab*.json",
    "vocab*.txt",
    "*.model",
    "*.spm",
    "*.tiktoken",
)
_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "bpe.codes",
    "config.json",
    "config.*.json",
    "generation_config.json",
    "params.json",
    "adapter_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_*_config.json",
    "modules.json",
    "chat_template*",
    "*.jinja",
    "*.py",
)
_TEMPLATE_FOLDER = "additional_chat_templates"

# vLLM switches to mistral-common when it finds one of each, at any depth.
MISTRAL_WEIGHTS = ("consolidated*.safetensors",)
MISTRAL_TOKENIZERS = ("tekken.json", "tokenizer.model.v*")

ADAPTER_WEIGHTS = ("adapter_model*", "adapter*.safetensors")
_MODEL_WEIGHTS = (
    *("model*.safetensors*", "weights*.safetensors", "pytorch_model*", "consolidated*"),
    *("gptq_model*", "*-of-*.safetensors"),
)

PRESENT = "present"
"""This stands in for the digest of a weights file, of which only the presence matters."""

RESTORE = "Download or save the tokenizer again."


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(PurePosixPath(name).name, pattern) for pattern in patterns)


def affects_tokenization(name: str) -> bool:
    """Returns whether a file can affect tokenization. `name` is its POSIX path in the model folder."""
    parts = PurePosixPath(name).parts
    if any(part.startswith(".") for part in parts):
        return False
    if matches(name, MISTRAL_WEIGHTS + MISTRAL_TOKENIZERS):
        return True
    if len(parts) > 1:
        return parts[0] == _TEMPLATE_FOLDER
    return matches(name, _VOCABULARIES + _SETTINGS)


def list_files(folder: Path) -> list[str]:
    names = []
    for parent, children, files in os.walk(folder):
        children[:] = [child for child in children if not child.startswith(".")]
        names += [(Path(parent) / file).relative_to(folder).as_posix() for file in files]
    if (folder / _TEMPLATE_FOLDER).is_symlink():  # os.walk does not follow links; loaders do
        names += [f"{_TEMPLATE_FOLDER}/{file.name}" for file in (folder / _TEMPLATE_FOLDER).glob("*")]
    return sorted(filter(affects_tokenization, names))


def weights_among(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the weights files at the top of a folder, which tell what kind of folder it is."""
    patterns = (*_MODEL_WEIGHTS, *ADAPTER_WEIGHTS, "*.safetensors")
    return tuple(sorted(name for name in names if "/" not in name and matches(name, patterns)))


def ggufs_among(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in names if name.lower().endswith(".gguf") and "/." not in f"/{name}"))


def has_model_weights(weights: Collection[str]) -> bool:
    """vLLM loads weights of any name. Beside an adapter's, an unusual name is a part such as a head."""
    if any(matches(name, ADAPTER_WEIGHTS) for name in weights):
        return any(matches(name, _MODEL_WEIGHTS) and not matches(name, ADAPTER_WEIGHTS) for name in weights)
    return bool(weights)


def stamps(folder: Path, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Returns each file's size and times, which change even if a write puts the old bytes back."""
    found: dict[str, tuple[int, ...]] = {}
    for name in names:
        with suppress(OSError):
            if not matches(name, MISTRAL_WEIGHTS):
                status = (folder / name).stat()
                found[name] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return found


def has_vocabulary(names: Iterable[str]) -> bool:
    return any("/" not in name and matches(name, _VOCABULARIES) for name in names)


def routes_to_mistral_common(names: Iterable[str]) -> list[str]:
    """Returns the files that make vLLM's `auto` mode use mistral-common, or none if it uses transformers."""
    weights, tokenizers = (
        [name for name in names if matches(name, patterns)]
        for patterns in (MISTRAL_WEIGHTS, MISTRAL_TOKENIZERS)
    )
    return weights + tokenizers if weights and tokenizers else []


def digest_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: PRESENT if matches(name, MISTRAL_WEIGHTS) else _sha256(folder / name) for name in names}


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {RESTORE}") from None


class _Outline(msgspec.Struct):
    """A tokenizer.json whose tables are skipped over, which is ten times as quick as reading them."""

    model: dict[str, msgspec.Raw]
    added_tokens: Any = None


def _outline(content: bytes) -> _Outline | None:
    try:
        return msgspec.json.decode(content.decode(), type=_Outline)
    except (ValueError, RecursionError):  # Reading it in full will say what is wrong.
        return None


def listed_added_tokens(path: Path) -> Any:
    """Returns the value of `added_tokens` in a tokenizer.json, as it is written."""
    outline = _outline(read_bytes(path))
    return outline.added_tokens if outline else read_json(path, RESTORE).get("added_tokens")


def check_readable(folder: Path, names: Iterable[str]) -> None:
    """Refuses truncated files and Git LFS pointers before a loader meets them, so the error can name them."""
    for name in names:
        if matches(name, MISTRAL_WEIGHTS):
            continue
        path = folder / name
        content = read_bytes(path)
        if not name.endswith(".json"):
            continue
        if content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
            raise InputError(
                f"{path} starts with a byte order mark, which transformers refuses. Save it as plain UTF-8."
            )
        if name == "tokenizer.json" and _outline(content):
            continue
        document = parse_json(decode_text(content, path), path, RESTORE)
        if name != "modules.json" and not isinstance(document, dict):
            raise InputError(f"{path} holds no JSON object. {RESTORE}")
        if name == "tokenizer.json" and not isinstance(document.get("model"), dict):
            raise InputError(f"{path} has no `model`, so it is not a tokenizer. {RESTORE}")
