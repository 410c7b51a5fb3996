"""The kind of a model under the user's flags of `vllm serve` and `sglang serve`."""

from contextlib import suppress
from typing import Any

from parity.backends.serve_args import ServeFlags
from parity.backends.sglang_args import as_vllm_flags
from parity.errors import InputError
from parity.models.files import ADAPTER_CONFIG, CONFIG
from parity.models.kind import POOLING, ModelKind, model_kind, takes_images
from parity.models.locate import Model, find_model

ONLY_TEXT = "this model takes images too, and only its texts were compared"


def config_overrides(flags: ServeFlags) -> dict[str, Any]:
    """Returns what the flags put in the place of the values of config.json."""
    overrides = flags.value("--hf-overrides")
    config = {}
    if elsewhere := flags.value("--hf-config-path"):
        with suppress(InputError):  # Loading the model says what is wrong with it.
            config = find_model(str(elsewhere)).settings("config.json")
    return config | (overrides if isinstance(overrides, dict) else {})


def served_kind(model: Model, flags: ServeFlags, on_sglang: ServeFlags) -> ModelKind:
    # An adapter that no flag loads is loaded by the user's own code, with the head that it was trained with.
    task = model.settings(ADAPTER_CONFIG).get("task_type") if model.host and not flags.adapters() else None
    kind = model_kind(
        model.configured,
        flags.value("--runner") or as_vllm_flags(on_sglang).value("--runner") or "auto",
        flags.value("--convert") or ("classify" if task == "SEQ_CLS" else "auto"),
        config_overrides(flags),
    )
    return "text" if kind == "vision" and _has_images_off(flags) else kind


def pools_images(model: Model, flags: ServeFlags) -> bool:
    """Tells whether this is an embedder, a reranker or a classifier that is served images too."""
    config = model.configured.settings(CONFIG)
    is_on = takes_images(model.configured, config) and not _has_images_off(flags)
    return is_on and served_kind(model, flags, ServeFlags()) in POOLING


def _has_images_off(flags: ServeFlags) -> bool:
    limits = flags.value("--limit-mm-per-prompt")
    images = limits.get("image") if isinstance(limits, dict) else None
    count = images.get("count") if isinstance(images, dict) else images
    return bool(flags.value("--language-model-only")) or count == 0
