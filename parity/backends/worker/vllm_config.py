"""A config that lets vLLM's front ends start with no weights, also for a folder that has none."""

from __future__ import annotations

import json
from pathlib import Path

from .adapter import Json

_ROOM = 1 << 20
"""For the context, which our long probes exceed on purpose, and for a vocabulary of unknown size."""


def text_config(model: Json) -> Json:
    path = Path(model["folder"]) / "config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    inner = config.get("text_config")
    return {**config, **(inner if isinstance(inner, dict) else {})}


def stand_in(model: Json) -> Json:
    return {"vocab_size": text_config(model).get("vocab_size") or _ROOM, "max_position_embeddings": _ROOM}
