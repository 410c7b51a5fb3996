"""Finds what will keep vLLM from loading a run's adapter.

A check asks vLLM itself. Where training runs, vLLM may be missing, and it takes too long to import.
"""

from typing import Any

from parity.callback.embeddings import was_resized
from parity.models.files import CANNOT_BE_MERGED

_REFUSED = ("use_dora", "lora_bias", "layer_replication", "trainable_token_indices")
_HEADS = {"classifier", "score", "pre_classifier"}
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")


def obstacle_in(model: Any) -> str | None:
    """Names a setting of the adapter, or a change of its base model."""
    configs = getattr(model, "peft_config", {})
    config = configs.get(str(getattr(model, "active_adapter", None))) or next(iter(configs.values()), None)
    if config is None:
        return None
    settings = vars(config)
    found = {name: settings.get(name) for name in (*CANNOT_BE_MERGED, *_REFUSED)} | {
        "peft_type": config.peft_type != "LORA",
        "modules_to_save": set(settings.get("modules_to_save") or ()) - _HEADS,
        "bias": settings.get("bias", "none") != "none",
        "init_lora_weights": str(settings.get("init_lora_weights")).lower().startswith(_CHANGE_THE_BASE),
        "resized embedding": was_resized(model),
    }
    return next(filter(found.get, found), None)
