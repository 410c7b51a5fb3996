"""The kind of a model under the user's flags of `vllm serve`."""

from contextlib import suppress

from parity.backends.serve_args import ServeFlags
from parity.errors import InputError
from parity.models.kind import ModelKind, model_kind
from parity.models.locate import Model, find_model


def served_kind(model: Model, flags: ServeFlags) -> ModelKind:
    overrides, limits = flags.value("--hf-overrides"), flags.value("--limit-mm-per-prompt")
    config = {}
    if elsewhere := flags.value("--hf-config-path"):
        with suppress(InputError):  # Loading the model says what is wrong with it.
            config = find_model(str(elsewhere)).settings("config.json")
    kind = model_kind(
        model.configured,
        flags.value("--runner") or "auto",
        flags.value("--convert") or "auto",
        config | (overrides if isinstance(overrides, dict) else {}),
    )
    images = limits.get("image") if isinstance(limits, dict) else None
    is_off = flags.value("--language-model-only") or images in (0, {"count": 0})
    return "text" if kind == "vision" and is_off else kind
