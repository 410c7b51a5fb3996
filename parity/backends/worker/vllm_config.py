"""A config that lets vLLM's front ends start with no weights, also for a folder that has none."""

from __future__ import annotations

from .adapter import Json

_ROOM = 1 << 20
"""For the context, which our long probes exceed on purpose, and for a vocabulary of unknown size."""


def stand_in(model: Json) -> Json:
    return {"vocab_size": model["config"]["vocab_size"] or _ROOM, "max_position_embeddings": _ROOM}
