"""Writes a trained tokenizer as a Hugging Face folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from parity._native import BpeModel
from parity.errors import InputError
from parity.models.files import TOKENIZER_CONFIG
from parity.storage import check_writable, pretty_json, read_json, write_atomically

MODEL_FILE = "tokenizer.bpe"
# Loaders would mix these in with ours, or prefer them.
_FOREIGN_FILES = (
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "tekken.json",
    "tokenizer.model",
    "vocab.json",
)
_USERS_KEYS = ("chat_template", "model_max_length", "padding_side", "truncation_side")
"""The keys that a user may have added to a saved config, which are kept when the folder is saved again."""
_USUAL_NAMES = {
    "eos_token": ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[eos]", "<|im_end|>"),
    "bos_token": ("<|begin_of_text|>", "<|startoftext|>", "<s>", "<bos>", "<|bos|>", "[bos]"),
    "pad_token": ("<pad>", "<|pad|>", "[pad]"),
}


def check_folder(folder: Path) -> None:
    """Refuses a folder that cannot be written, or that holds a tokenizer which was not trained here."""
    check_writable(folder / MODEL_FILE)
    is_ours = (folder / MODEL_FILE).exists()
    for name in _FOREIGN_FILES if is_ours else ("tokenizer.json", TOKENIZER_CONFIG, *_FOREIGN_FILES):
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is another tokenizer's file. Remove it, or choose another folder."
            )


def assign_roles(special_tokens: Sequence[str], chosen: Mapping[str, str | None]) -> dict[str, str]:
    by_name = {token.lower(): token for token in reversed(special_tokens)}
    roles = {}
    for role, names in _USUAL_NAMES.items():
        token = chosen.get(role)
        if token is None:
            token = next((by_name[name] for name in names if name in by_name), None)
        elif token not in special_tokens:
            raise InputError(
                f"The {role} {token!r} is not a special token. Add it with add_special_tokens()."
            )
        if token is not None:
            roles[role] = token
    return roles


def _saved_config(folder: Path) -> dict[str, Any]:
    path = folder / TOKENIZER_CONFIG
    config = read_json(path, "Fix or remove it.") if path.is_file() else None
    return config if isinstance(config, dict) else {}


def saved_roles(folder: Path, model: BpeModel) -> dict[str, str]:
    config = _saved_config(folder)
    return {role: config[role] for role in _USUAL_NAMES if config.get(role) in model.special_tokens}


def write_folder(folder: Path, model: BpeModel, chosen: Mapping[str, str | None]) -> None:
    config = {
        # The one class that transformers 4 and 5 both know, and that takes tokenizer.json as it is written.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **assign_roles(model.special_tokens, chosen),
    }
    check_folder(folder)
    config |= {key: value for key, value in _saved_config(folder).items() if key in _USERS_KEYS}
    write_atomically(folder / MODEL_FILE, model.to_bytes())
    write_atomically(folder / "tokenizer.json", model.to_json().encode())
    write_atomically(folder / TOKENIZER_CONFIG, pretty_json(config))
