"""The IDs and token types that a pooling model is given, in one form for training and for vLLM."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from .adapter import Json


def pooled_answer(ids: Iterable[int], types: Iterable[int] = ()) -> Json:
    """A model that is given no token types takes them all for 0."""
    runs = [(int(kind), len(list(run))) for kind, run in groupby(types)]
    spelled = ", ".join(f"{count} of type {kind}" for kind, count in runs)
    has_types = any(kind for kind, _ in runs)
    return {"ids": list(map(int, ids)), "message": {"token_type_ids": spelled} if has_types else None}
