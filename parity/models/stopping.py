"""Works out the IDs on which vLLM stops generating. A test compares this with vLLM's own functions."""

from collections.abc import Callable
from dataclasses import dataclass

from parity.models import files
from parity.models.declared import as_ids
from parity.models.files import CONFIG, GENERATION_CONFIG, MISTRAL_CONFIG
from parity.models.locate import Model

_KEY = "eos_token_id"


@dataclass(frozen=True)
class StopIds:
    ids: list[int]
    """Every ID that stops generation: the declared ones, and the tokenizer's EOS."""
    declared: list[int]
    file: str | None
    """The one file that they are read from, if there is one."""


def stop_ids(model: Model, eos: int | None, as_loaded: Callable[[Model], list[int] | None]) -> StopIds:
    """`as_loaded` asks transformers for the IDs in a model's config, whose class has defaults of its own."""
    declared, file = _declared(model.configured, as_loaded)
    return StopIds(sorted({*declared, *as_ids(eos)}), declared, file)


def _declared(model: Model, as_loaded: Callable[[Model], list[int] | None]) -> tuple[list[int], str | None]:
    # vLLM turns to the model's config only if this file is missing, and not if it merely lacks the key.
    if GENERATION_CONFIG in model.files:
        return as_ids(model.settings(GENERATION_CONFIG).get(_KEY)), GENERATION_CONFIG
    config, params = model.settings(CONFIG), model.settings(MISTRAL_CONFIG)
    if params and any(files.matches(name, files.MISTRAL_WEIGHTS) for name in model.files):
        return as_ids((config | params).get(_KEY)), MISTRAL_CONFIG if _KEY in params else CONFIG
    if CONFIG not in model.files:
        return [], None
    loaded = as_loaded(model)
    if loaded is None:
        loaded = as_ids(config.get(_KEY)) or as_ids(model.config_value(_KEY))
    return loaded, CONFIG
