"""Decides which files of a model folder can affect tokenization, and checks that they are readable."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from parity.errors import InputError
from parity.storage import decode_text, parse_json, read_bytes, read_json

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
MISTRAL_CONFIG, ADAPTER_CONFIG = "params.json", "adapter_config.json"
CANNOT_BE_MERGED = ("num_virtual_tokens", "adapter_len", "alora_invocation_tokens")
"""Settings of the adapters that learn a prompt, and of those that act only on a part of one."""
PROCESSOR_CONFIG, PREPROCESSOR_CONFIG = "processor_config.json", "preprocessor_config.json"
MODULES, SENTENCE_CONFIG = "modules.json", "config_sentence_transformers.json"
INPUT_CONFIGS, ROUTER_CONFIG = "sentence_*_config.json", "router_config.json"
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
    "*.model.v*",
    "*.spm",
    "*.tiktoken",
    "*.tokenizer",
    "*_vocab*.txt",
)
VOCABULARY_PARTS = (
    *("merges.txt", "bpe.codes", "vocab.bpe", "dict.txt", "dict.*.txt", "*.vocab", "*_vocab.json"),
    *("byte_maps.json", "emoji.json", "normalizer.json", "word_pronunciation.json", "word_shape.json"),
)
"""Some tokenizers read these beside their vocabulary."""
_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *VOCABULARY_PARTS,
    "config.json",
    "config.*.json",
    "generation_config.json",
    "params.json",
    "adapter_config.json",
    "*processor_config.json",
    "audio_tokenizer_config.json",
    INPUT_CONFIGS,
    SENTENCE_CONFIG,
    ROUTER_CONFIG,
    "modules.json",
    "chat_template*",
    "*.jinja",
    "*.py",
)
_TEMPLATE_FOLDER = "additional_chat_templates"
_MODULE_FOLDER = re.compile(r"(\w+_)?\d+_[A-Z]\w*")
"""How sentence-transformers names a module's folder, such as 1_Pooling or query_0_Transformer."""
_PROCESSOR_FOLDER = re.compile(r"\w+_(tokenizer|processor|extractor)")
"""A processor saves a second tokenizer under its attribute's name, such as qformer_tokenizer."""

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

RESTORE = "Copy that file again from the training's checkpoint, or from where you got the model."


def advice_to_load(refusal: str) -> str:
    """A tokenizer with code of its own is not damaged."""
    if "trust_remote_code" in refusal:
        return "If you trust the model's code, give parity --trust-remote-code."
    return RESTORE


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(PurePosixPath(name).name, pattern) for pattern in patterns)


class Module(NamedTuple):
    """One entry of sentence-transformers' modules.json."""

    type: str
    path: str

    @property
    def name(self) -> str | None:
        """The name of its class, if that is one of sentence-transformers' own."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else None


def read_modules(path: Path) -> list[Module]:
    listed = read_json(path, RESTORE)
    if not (isinstance(listed, list) and listed) or not all(
        isinstance(each, dict) and all(isinstance(each.get(key), str) for key in Module._fields)
        for each in listed
    ):
        raise InputError(f"{path} is no list of modules, each with a `type` and a `path`. {RESTORE}")
    return [Module(each["type"], each["path"]) for each in listed]


def deciding_files(names: Collection[str], folder: Path) -> list[str]:
    """Returns the files that can affect a model's input, of all the POSIX paths in its folder."""
    named: set[PurePosixPath] = set()
    with suppress(InputError):  # `check_readable` says what is wrong with it.
        named = (
            {PurePosixPath(each.path) for each in read_modules(folder / MODULES)}
            if MODULES in names
            else named
        )
    patterns = [_MODULE_FOLDER] if MODULES in names else []
    patterns += [_PROCESSOR_FOLDER] if PROCESSOR_CONFIG in names or PREPROCESSOR_CONFIG in names else []

    def decides(name: str) -> bool:
        path = PurePosixPath(name)
        if any(part.startswith(".") for part in path.parts):
            # transformers reads a hidden template too, such as the `._tool_use.jinja` of a Mac's archive.
            return path.parts[:-1] == (_TEMPLATE_FOLDER,) and name.endswith(".jinja")
        if matches(name, MISTRAL_WEIGHTS + MISTRAL_TOKENIZERS) or _TEMPLATE_FOLDER in path.parts[:-1][:1]:
            return True
        is_read = path.parent in named or all(
            any(each.fullmatch(part) for each in patterns) for part in path.parts[:-1]
        )
        return is_read and matches(name, _VOCABULARIES + _SETTINGS)

    return sorted(filter(decides, names))


def is_of_a_second_tokenizer(name: str) -> bool:
    """Tells whether a file belongs to a tokenizer in a subfolder, which a router or a processor loads."""
    in_subfolder = "/" in name and not name.startswith(f"{_TEMPLATE_FOLDER}/")
    return name == ROUTER_CONFIG or (
        in_subfolder and not matches(name, (CONFIG, *MISTRAL_WEIGHTS, *MISTRAL_TOKENIZERS))
    )


def list_files(folder: Path) -> list[str]:
    names = []
    for parent, children, files in os.walk(folder):
        children[:] = [child for child in children if not child.startswith(".")]
        names += [(Path(parent) / file).relative_to(folder).as_posix() for file in files]
    for link in filter(Path.is_symlink, folder.glob("*/")):  # os.walk does not follow links; loaders do
        inside = (f"{link.name}/{file.name}" for file in link.glob("*") if not file.is_dir())
        names += [name for name in inside if not matches(name, MISTRAL_WEIGHTS + MISTRAL_TOKENIZERS)]
    return deciding_files(names, folder)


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
    added_tokens: msgspec.Raw = msgspec.Raw(b"null")


def added_tokens_json(path: Path) -> str | None:
    """Returns the JSON of `added_tokens` in a tokenizer.json, or None unless all the file is well formed."""
    content = read_bytes(path)
    try:
        content.decode()  # What is skipped over is not checked for UTF-8.
        return bytes(msgspec.json.decode(content, type=_Outline).added_tokens).decode()
    except (ValueError, RecursionError):  # Reading it in full will say what is wrong.
        return None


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
        document = parse_json(decode_text(content, path), path, RESTORE)
        if name == MODULES:
            read_modules(path)
        elif not isinstance(document, dict):
            raise InputError(f"{path} holds no JSON object. {RESTORE}")
        if name == TOKENIZER and not isinstance(document.get("model"), dict):
            raise InputError(f"{path} has no `model`, so it is not a tokenizer. {RESTORE}")
