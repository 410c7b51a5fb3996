"""Metadata that decides how a model's IDs are framed, padded and stopped."""

from collections.abc import Iterable, Mapping
from typing import Any

from parity.backends.worker.introspect import ROLES
from parity.causes import Cause
from parity.compare.changes.pooling_settings import (
    MAX_LENGTH,
    POOLING_CAUSES,
    chosen_by_training,
    pooling_settings,
    says_nothing_of,
)
from parity.compare.inspected import InspectedModel
from parity.models import Facts, Model
from parity.models.declared import as_ids, declared
from parity.models.files import CONFIG, GENERATION_CONFIG, routes_to_mistral_common
from parity.models.kind import POOLING

STOP_IDS = "stop IDs"
MISTRAL_ROUTING = "loads_with_mistral_common"
LACKS_CONFIG = "has weights and no config.json"
SKIPS_SPECIAL_TOKENS = "generation skip_special_tokens"
SERVED_STOPS = ("eos_token", STOP_IDS)
DECLARED_STOPS = ("config.json eos_token_id", "generation eos_token_id")
"""These are what each file declares. They reach vLLM only through the stop IDs."""

_CAUSES = {
    "bos_token": Cause.BOS_EOS_COUNT,
    "bos_token_id": Cause.BOS_EOS_COUNT,
    "truncation_side": Cause.BAKED_TRUNCATION_PADDING,
    "model_max_length": Cause.BAKED_TRUNCATION_PADDING,
    "split_special_tokens": Cause.SPECIAL_TEXT_IN_CONTENT,
    "clean_up_tokenization_spaces": Cause.DECODE_OPTIONS,
    SKIPS_SPECIAL_TOKENS: Cause.DECODE_OPTIONS,
    MISTRAL_ROUTING: Cause.LOADER_ROUTING,
    LACKS_CONFIG: Cause.LOADER_ROUTING,
    **POOLING_CAUSES,
}
_GENERATION_KEYS = (
    *("stop_strings", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids"),
    *("forced_bos_token_id", "forced_eos_token_id", "decoder_start_token_id"),
)
# An edit of one of these may show in an input or an invariant too, and is then one finding with that.
_SHOWN_OTHERWISE_TOO = (
    *("bos_token", "bos_token_id", "pad_token", "pad_token_id", "padding_side"),
    *("split_special_tokens", "clean_up_tokenization_spaces", MISTRAL_ROUTING),
)


def settings_of(inspected: InspectedModel) -> dict[str, Any]:
    """Returns the settings that bear on tokens, by name. Those of sampling, such as temperature, do not."""
    model = inspected.model.configured
    settings = written_settings(model, inspected.facts)
    # As for stop IDs, the model's config stands in only where the whole file is missing.
    generation = model.settings(GENERATION_CONFIG if GENERATION_CONFIG in model.files else CONFIG)
    settings |= {f"generation {key}": generation.get(key) for key in _GENERATION_KEYS}
    settings |= pooling_settings(inspected)
    return settings | {
        SKIPS_SPECIAL_TOKENS: generation.get("skip_special_tokens") is not False,
        STOP_IDS: inspected.stops().ids,
        MISTRAL_ROUTING: bool(routes_to_mistral_common(inspected.model.files)),
        LACKS_CONFIG: inspected.lacks_config,
    }


def written_settings(model: Model, facts: Facts) -> dict[str, Any]:
    """Returns the settings as 0.1.0 read them. Its snapshots and IDs hold these, so they never change."""
    settings: dict[str, Any] = {f"{role}_token": None for role in ROLES}
    settings |= {f"{role}_token": [token.content, token.id] for role, token in facts.roles.items()}
    settings |= facts.options
    for role in ("bos", "eos", "pad"):
        by_file, key = declared(model, f"{role}_token_id"), f"{role}_token_id"
        # A file that names no ID leaves it to the next, and in the end to the tokenizer.
        in_config = by_file.get(CONFIG) or as_ids(facts.role_id(role))
        settings[f"config.json {key}"] = sorted(set(in_config))
        settings[f"generation {key}"] = sorted(set(by_file.get(GENERATION_CONFIG) or in_config))
    generation = model.settings(GENERATION_CONFIG)
    settings |= {f"generation {key}": generation.get(key) or None for key in _GENERATION_KEYS}
    settings[MISTRAL_ROUTING] = bool(routes_to_mistral_common(model.files))
    return settings


def _is_decoder(inspected: InspectedModel) -> bool:
    architectures = str(inspected.model.config_value("architectures"))
    return inspected.use.kind not in POOLING and bool(
        inspected.facts.chat_templates or "CausalLM" in architectures
    )


def pads_for_generation(inspected: InspectedModel) -> bool:
    """A decoder may be trained with padding on the right, and `generate` needs it on the left."""
    return _is_decoder(inspected) and inspected.facts.options.get("padding_side") == "left"


def batch_settings(inspected: InspectedModel) -> list[str]:
    """Returns the settings that only pad or cut a batch. A server reads none of them for a decoder."""
    if not _is_decoder(inspected):
        return []
    names = ["model_max_length", "truncation_side"]
    writes_pad = any("pad_token" in each for each in inspected.facts.chat_templates.values())
    if not writes_pad and inspected.facts.role_id("pad") is not None:
        names += ["pad_token", "config.json pad_token_id", "generation pad_token_id"]
    return names


def comes_from_configs(name: str) -> bool:
    return name == STOP_IDS or name.startswith(("config.json ", "generation ")) or name in POOLING_CAUSES


def settings_since(baseline: dict[str, Any], inspected: InspectedModel) -> dict[str, Any]:
    """A tokenizer that was saved alone says nothing of the model's configs, so it does not change them."""
    settings = settings_of(inspected)
    if inspected.model.is_tokenizer_alone:
        settings |= {name: baseline.get(name) for name in settings if comes_from_configs(name)}
        settings |= {name: baseline[name] for name in POOLING_CAUSES if name in baseline}
    if inspected.source_of_stop_ids is not None:
        settings[STOP_IDS] = inspected.stops().ids
    if inspected.use.kind in POOLING:  # It never generates, and is saved with no generation_config.json.
        of_generation = (name for name in settings if name == STOP_IDS or name.startswith("generation "))
        settings |= {name: baseline.get(name) for name in of_generation}
    return settings


def settings_of_both(base: InspectedModel, model: InspectedModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings of a base model and those of a model that was trained from it."""
    before = settings_of(base)
    after = settings_since(before, model)
    chosen = chosen_by_training(base.model, model.model)
    return before | {name: after.get(name) for name in chosen if name in before}, after


def _meaning(name: str, value: Any) -> Any:
    """One value means what a list of it does, and the order in a list means nothing. 0 is an ID."""
    if name.removeprefix("generation ") not in _GENERATION_KEYS:
        return value
    members = value if isinstance(value, list) else [value]
    return {repr(each) for each in members if each is not None}


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Returns the names of the settings that changed. One that the baseline lacks is left out."""
    changed = [name for name in old if _meaning(name, old[name]) != _meaning(name, new.get(name))]
    changed = [name for name in changed if not says_nothing_of(name, old, new)]
    if MAX_LENGTH in old and MAX_LENGTH in new:  # That is the limit in force, whichever file states it.
        changed = [name for name in changed if name != "model_max_length"]
    return [name for name in changed if name != LACKS_CONFIG or new.get(name)]


def cause_of(name: str) -> Cause:
    return _CAUSES.get(name) or _CAUSES.get(name.rpartition(" ")[2], Cause.EOS_PAD_DRIFT)


def subject_of(name: str) -> str:
    """Settings with one cause and one subject change by one edit, and share a finding."""
    if name in (*SERVED_STOPS, *DECLARED_STOPS):
        return STOP_IDS
    return "" if name.rpartition(" ")[2] in _SHOWN_OTHERWISE_TOO else name


def then_and_now(names: Iterable[str], then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each setting's two values, labelled as a finding shows them."""
    return {
        f"{name}, {when}": each.get(name)
        for name in names
        for when, each in (("baseline", then), ("now", now))
    }
