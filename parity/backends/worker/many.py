"""Thousands of texts in one request, for scans. The IDs travel as flat arrays, or not at all."""

from __future__ import annotations

import hashlib
from array import array
from base64 import b64encode
from typing import Any

from .adapter import Json

_BATCH = 256
_SAMPLE = 16
_ENCODING_METHODS = ("__call__", "_call_one", "_encode_plus", "_batch_encode_plus", "_convert_encoding")


def digest_of(lengths: bytes, ids: bytes) -> str:
    state = hashlib.sha256(lengths)
    state.update(ids)
    return state.hexdigest()


def packed(lengths: bytes, ids: bytes, known: str | None) -> Json:
    """Returns the reply to a scan. If the IDs have the digest `known`, the digest alone is sent."""
    digest = digest_of(lengths, ids)
    if digest == known:
        return {"digest": digest}
    return {"digest": digest, "lengths": b64encode(lengths).decode(), "ids": b64encode(ids).decode()}


def encoded_in_batches(tokenizer: Any, texts: list[str], add_special_tokens: bool) -> tuple[bytes, bytes]:
    """Returns how many IDs each text has, and all the IDs, both as uint32."""
    lengths, ids = array("I"), array("I")
    for start in range(0, len(texts), _BATCH):
        rows = tokenizer(
            texts[start : start + _BATCH],
            add_special_tokens=add_special_tokens,
            split_special_tokens=False,
            return_attention_mask=False,
        )["input_ids"]
        lengths.extend(map(len, rows))
        for row in rows:
            ids.fromlist(row)
    return lengths.tobytes(), ids.tobytes()


def encoded_on_core(tokenizer: Any, texts: list[str], add_special_tokens: bool) -> tuple[bytes, bytes]:
    """Asks the core itself where the class adds nothing: its lists cost ten times the encoding."""
    import numpy as np

    if _has_stock_encoding(type(tokenizer)):
        first = encoded_in_batches(tokenizer, texts[:_SAMPLE], add_special_tokens)
        ids, offsets = tokenizer.backend_tokenizer._current_core().encode_batch_flat(
            texts, add_special_tokens
        )
        flat = np.diff(offsets).astype(np.uint32).tobytes(), bytes(ids)
        if all(map(bytes.startswith, flat, first)):
            return flat
    return encoded_in_batches(tokenizer, texts, add_special_tokens)


def _has_stock_encoding(tokenizer_class: type) -> bool:
    methods = (getattr(tokenizer_class, name, None) for name in _ENCODING_METHODS)
    return all(each.__module__.startswith("transformers.tokenization_utils") for each in methods if each)
