"""Metadata that decides how a model's IDs are framed, padded and stopped."""

from collections.abc import Iterable, Mapping
from typing import Any

from parity.backends.worker.introspect import ROLES
from parity.causes import Cause
from parity.models import Facts, Model
from parity.models.declared import as_ids, declared
from parity.models.files import routes_to_mistral_common

_CAUSES = {
    "bos_token": Cause.BOS_EOS_COUNT,
    "bos_token_id": Cause.BOS_EOS_COUNT,
    "truncation_side": Cause.BAKED_TRUNCATION_PADDING,
    "model_max_length": Cause.BAKED_TRUNCATION_PADDING,
    "split_special_tokens": Cause.SPECIAL_TEXT_IN_CONTENT,
    "clean_up_tokenization_spaces": Cause.DECODE_OPTIONS,
    "loads_with_mistral_common": Cause.LOADER_ROUTING,
}
_GENERATION_KEYS = (
    *("stop_strings", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "forced_bos_token_id"),
    *("forced_eos_token_id", "decoder_start_token_id"),
)


def settings_of(model: Model, facts: Facts) -> dict[str, Any]:
    """Returns the settings that bear on tokens, by name. Those of sampling, such as temperature, do not."""
    settings: dict[str, Any] = {f"{role}_token": None for role in ROLES}
    settings |= {f"{role}_token": [token.content, token.id] for role, token in facts.roles.items()}
    settings |= facts.options
    for role in ("bos", "eos", "pad"):
        by_file, key = declared(model, f"{role}_token_id"), f"{role}_token_id"
        # A file that names no ID leaves it to the next, and in the end to the tokenizer.
        in_config = by_file.get("config.json") or as_ids(facts.role_id(role))
        settings[f"config.json {key}"] = sorted(set(in_config))
        settings[f"generation {key}"] = sorted(set(by_file.get("generation_config.json") or in_config))
    generation = model.settings("generation_config.json")
    settings |= {f"generation {key}": generation.get(key) or None for key in _GENERATION_KEYS}
    settings["loads_with_mistral_common"] = bool(routes_to_mistral_common(model.files))
    return settings


def settings_since(baseline: dict[str, Any], model: Model, facts: Facts) -> dict[str, Any]:
    """A tokenizer that was saved alone says nothing of the model's configs, so it does not change them."""
    settings = settings_of(model, facts)
    if {"config.json", "generation_config.json"}.isdisjoint(model.files):
        settings |= {
            name: baseline.get(name) for name in settings if name.startswith(("config.json ", "generation "))
        }
    return settings


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> dict[Cause, list[str]]:
    """Returns the names of the settings that changed, by cause. One that the baseline lacks is left out."""
    changed: dict[Cause, list[str]] = {}
    for name in old:
        if old.get(name) != new.get(name):
            cause = _CAUSES.get(name) or _CAUSES.get(name.rpartition(" ")[2], Cause.EOS_PAD_DRIFT)
            changed.setdefault(cause, []).append(name)
    return changed


def then_and_now(names: Iterable[str], then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each setting's two values, labelled as a finding shows them."""
    return {
        f"{name}, {when}": each.get(name)
        for name in names
        for when, each in (("baseline", then), ("now", now))
    }
