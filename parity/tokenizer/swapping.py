"""Puts the Rust core under one transformers tokenizer."""

import copy
import json
from typing import Any, TypeVar

from parity.tokenizer.backend import Backend, build_core, has_scores
from parity.tokenizer.counts import calls
from parity.tokenizer.errors import UnsupportedTokenizerError

T = TypeVar("T")


def swap(hf_tokenizer: T) -> T:
    """Returns a copy of a transformers tokenizer that runs on the Rust core. The original is untouched.

    The core is built from the live backend, which may differ from `tokenizer.json`.
    Raises `UnsupportedTokenizerError`, naming the component, if the core cannot run it.
    """
    if is_swapped(hf_tokenizer):
        return copy.deepcopy(hf_tokenizer)
    real = _real_backend(hf_tokenizer)
    name = _name(hf_tokenizer)
    core = build_core(real, name)
    description = copy.deepcopy(real)
    description.encode_special_tokens = real.encode_special_tokens
    if has_scores(real):
        model = json.loads(real.model.__getstate__())
        scored = list(map(tuple, model["vocab"]))
        description.model = type(real.model)(scored, model["unk_id"], model["byte_fallback"])
    return _copy_on(hf_tokenizer, Backend(description, name, core))


def swap_unshared(hf_tokenizer: T) -> T:
    """Swaps a tokenizer that nobody else holds. Its backend is taken over, which spares a slow copy."""
    if is_swapped(hf_tokenizer):
        return hf_tokenizer
    return _copy_on(hf_tokenizer, Backend(_real_backend(hf_tokenizer), _name(hf_tokenizer)))


def _copy_on(hf_tokenizer: T, backend: Backend) -> T:
    # Through the memo, it also replaces the backend in the inner tokenizers that vLLM's wrappers keep.
    return copy.deepcopy(hf_tokenizer, {id(_real_backend(hf_tokenizer)): backend})


def swap_in_place(hf_tokenizer: Any) -> None:
    if not is_swapped(hf_tokenizer):
        hf_tokenizer._tokenizer = Backend(_real_backend(hf_tokenizer), _name(hf_tokenizer))


def is_swapped(hf_tokenizer: object) -> bool:
    return isinstance(getattr(hf_tokenizer, "_tokenizer", None), Backend)


def core_calls(hf_tokenizer: object) -> dict[str, int] | None:
    """Returns how many calls of each kind the core has answered in this process.

    Returns None if the tokenizer is not swapped.
    """
    return dict(calls) if is_swapped(hf_tokenizer) else None


def _name(hf_tokenizer: object) -> str:
    return str(getattr(hf_tokenizer, "name_or_path", "") or type(hf_tokenizer).__name__)


def _real_backend(hf_tokenizer: object) -> Any:
    import tokenizers

    backend = getattr(hf_tokenizer, "_tokenizer", None)
    if not isinstance(backend, tokenizers.Tokenizer):
        raise UnsupportedTokenizerError(
            f"{_name(hf_tokenizer)}: a {type(hf_tokenizer).__name__} has no `tokenizers` backend to swap. "
            "Pass a fast tokenizer from transformers' AutoTokenizer."
        )
    return backend
