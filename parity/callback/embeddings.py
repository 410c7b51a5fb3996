"""Finds the new tokens whose embedding rows a run will not train, or will not save. No weight is read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import try_to_load_from_cache

from parity.storage import read_bytes

_OF_AN_ADAPTER = ("modules_to_save", "lora_", "trainable_tokens")
"""PEFT saves the parameters that have one of these in their names."""


class _Added(msgspec.Struct):
    id: int


class _Vocabulary(msgspec.Struct):
    vocab: dict[str, int] | list[Any] = []


class _Sizes(msgspec.Struct):
    """What tokenizer.json, tokenizer_config.json and config.json say about the number of tokens."""

    model: _Vocabulary | None = None
    added_tokens: list[_Added] = []
    added_tokens_decoder: dict[int, Any] = {}
    vocab_size: int | None = None
    text_config: "_Sizes | None" = None


def _read(source: str, name: str) -> _Sizes:
    """Reads a file from a folder or from the hub's cache. Nothing is downloaded."""
    try:
        path = Path(source, name) if Path(source).is_dir() else try_to_load_from_cache(source, name)
        if source and isinstance(path, str | Path) and Path(path).is_file():
            return msgspec.json.decode(read_bytes(Path(path)), type=_Sizes)
    except ValueError:  # It is no hub id, or the file has another layout.
        pass
    return _Sizes()


def _tokens_in(source: str) -> int | None:
    file = _read(source, "tokenizer.json")
    if file.model is None:
        return None
    added = [
        *(each.id for each in file.added_tokens),
        *_read(source, "tokenizer_config.json").added_tokens_decoder,
    ]
    return max(len(file.model.vocab), max(added, default=0) + 1)


def _tokens_when_loaded(tokenizer: Any) -> int | None:
    added = tokenizer.init_kwargs.get("added_tokens_decoder")
    return None if added is None else max(tokenizer.vocab_size, max(map(int, added), default=0) + 1)


def _rows_in(config: Any) -> int | None:
    return getattr(getattr(config, "text_config", None) or config, "vocab_size", None)


def was_resized(model: Any) -> bool:
    config = getattr(model, "config", None)
    return _rows_in(_read(getattr(config, "name_or_path", ""), "config.json")) not in (None, _rows_in(config))


def _left_out(model: Any, optimizer: Any) -> set[int]:
    """Returns the `id` of each parameter that no step will change."""
    own = {id(each): each.requires_grad for each in model.parameters()}
    stepped = {id(each) for group in getattr(optimizer, "param_groups", ()) for each in group["params"]}
    if not stepped or not stepped.issubset(own):  # DeepSpeed and others step copies of their own.
        stepped = set(own)
    return {key for key, has_gradient in own.items() if not (has_gradient and key in stepped)}


def untrained_tokens(model: Any, tokenizer: Any, optimizer: Any) -> dict[str, list[int]]:
    """Returns the IDs by the keys of the rule `trained-embeddings`. A token is new if the base lacks it."""
    layers = {name: _layer(model, name) for name in ("input", "output")}
    is_adapter = hasattr(model, "peft_config")
    frozen = _left_out(model, optimizer)
    if not is_adapter and not any(id(each) in frozen for one in layers.values() for _, each in _weights(one)):
        return {}
    base = getattr(getattr(model, "config", None), "name_or_path", "")
    rows = _rows_in(_read(base, "config.json"))
    first_new = _tokens_in(base) or min(
        filter(None, (rows, _tokens_in(tokenizer.name_or_path))), default=None
    )
    # PEFT saves the whole of both layers if it finds that they were resized.
    saves_all = not is_adapter or was_resized(model)
    if first_new is None:  # The files are in a subfolder, or of a pinned revision. A resize is not seen.
        first_new, saves_all = _tokens_when_loaded(tokenizer), True
    new = {token for token in tokenizer.added_tokens_decoder if first_new and token >= first_new}
    found = {
        f"{name}-{state}": sorted(tokens)
        for name, layer in layers.items()
        for state, tokens in _untrained(layer, new, frozen, saves_all)
    }
    return {key: tokens for key, tokens in found.items() if tokens}


def _layer(model: Any, name: str) -> Any:
    try:
        return getattr(model, f"get_{name}_embeddings")()
    except (AttributeError, NotImplementedError):
        return None


def _weights(layer: Any) -> list[tuple[str, Any]]:
    """A classifier has no output embedding, and FSDP may have moved a layer's weights into a flat one."""
    return [] if layer is None else list(layer.named_parameters())


def _untrained(
    layer: Any, new: set[int], frozen: set[int], saves_all: bool
) -> Iterator[tuple[str, set[int]]]:
    weights = _weights(layer)
    trained = [name for name, each in weights if id(each) not in frozen and not name.endswith("bias")]
    if weights and all("trainable_tokens" in name for name in trained):
        listed = (getattr(each, "token_indices", {}) for each in layer.modules() if trained)
        yield "frozen", new.difference(*(ids for each in listed for ids in each.values()))
    elif trained and not (saves_all or any(word in name for name in trained for word in _OF_AN_ADAPTER)):
        yield "unsaved", new
