"""The answer to a `pooled` case, which training's side and vLLM's must spell alike."""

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
