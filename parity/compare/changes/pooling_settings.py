"""The settings that decide the input of an embedder or a reranker, whichever release saved them."""

from typing import Any

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.models import Model, sentence_files
from parity.models.files import CONFIG
from parity.models.kind import POOLING, count_labels, model_kind

MAX_LENGTH, LABELS, HEAD = "max_seq_length", "id2label", "size of the classification head"
TOKEN_TYPES = "token_type_ids in model_input_names"
_BY_NAME = ("query_length", "document_length", "query_expansion", "processing_kwargs")
_MODULES = {"Dense": "Dense modules", "Normalize": "Normalize modules"}
POOLING_CAUSES = {
    **dict.fromkeys(_MODULES.values(), Cause.INPUT_HANDLING),
    **dict.fromkeys((MAX_LENGTH, "query_length", "document_length"), Cause.TRUNCATION),
    **dict.fromkeys(("prompts", "default prompt", "include_prompt"), Cause.EMBEDDING_PROMPT),
    **dict.fromkeys(("query_expansion", "processing_kwargs", "pooling_mode", LABELS), Cause.INPUT_HANDLING),
    **dict.fromkeys(("first module", "tokenizer_args", HEAD), Cause.LOADER_ROUTING),
    "lowercasing": Cause.LOWERCASING,
    TOKEN_TYPES: Cause.PAIR_ENCODING,
    "inputs go through the chat template": Cause.TEMPLATE_SOURCE,
}


def pooling_settings(inspected: InspectedModel) -> dict[str, Any]:
    """Each is what the files come to, so that saving a model again in another spelling changes none."""
    model = inspected.model
    has_own_head = model.host is not None and inspected.use.kind in POOLING  # As an adapter may have.
    if not (model.modules() or has_own_head) and model_kind(model.configured) not in POOLING:
        return {}
    config, arguments = sentence_files.input_config(model), sentence_files.tokenizer_arguments(model)
    normalizer = inspected.pipeline.tokenizer.normalizer if inspected.pipeline else None
    lowercases = config.get("do_lower_case") or (normalizer and "a" in normalizer.normalize_str("A"))
    settings: dict[str, Any] = {
        MAX_LENGTH: sentence_files.max_length(model, inspected.facts),
        "lowercasing": bool(lowercases),
    }
    if inspected.facts.gives_token_types is not None and _reads_token_types(model.configured):
        settings[TOKEN_TYPES] = inspected.facts.gives_token_types
    if isinstance(labels := model.configured.config_value(LABELS), dict) and len(labels) > 1:
        settings[LABELS] = labels
    if model.host is None:  # No config describes the head that an adapter brings.
        settings[HEAD] = count_labels(model.settings(CONFIG)) if _classifies(model) else 0
    if not sentence_files.is_sentence_model(model):
        return settings  # The copy that the callback saves has no modules, so it says nothing of them.
    first = model.modules()[0] if model.modules() else None
    settings |= {
        "prompts": sentence_files.prompts(model),
        "default prompt": sentence_files.default_prompt(model),
        "first module": (first.name or first.type) if first else "Transformer",
        "tokenizer_args": {key: value for key, value in arguments.items() if key != "model_max_length"},
        "inputs go through the chat template": sentence_files.uses_chat_template(model),
        **{name: config.get(name) or None for name in _BY_NAME},
    }
    if (pooler := sentence_files.pooler_config(model)) is not None:
        settings |= {
            "pooling_mode": pooling_modes(pooler),
            "include_prompt": pooler.get("include_prompt", True),
        }
        # A fine-tune may add such modules to its base model, so only those that it had are compared.
        names = [each.name for each in model.modules()]
        settings |= {setting: names.count(name) for name, setting in _MODULES.items() if name in names}
    return settings


def chosen_by_training(base: Model, model: Model) -> list[str]:
    """Returns the settings that a fine-tune does not take from its base model, since it has another use."""
    classifies = _classifies(model)
    got_a_head = classifies and sentence_files.is_embedder(base) and not sentence_files.is_embedder(model)
    got_modules = sentence_files.is_sentence_model(model) and not sentence_files.is_sentence_model(base)
    names = [
        *(each for each in POOLING_CAUSES if each not in ("lowercasing", TOKEN_TYPES)),
        "model_max_length",
    ]
    return names if got_a_head or got_modules else [HEAD] * classifies


def _classifies(model: Model) -> bool:
    return model_kind(model.configured) in ("reranking", "classification")


def _reads_token_types(model: Model) -> bool:
    """An embedder is given no pair, so all its tokens have type 0."""
    count = model.config_value("type_vocab_size")
    return type(count) is int and count > 1 and model_kind(model) != "embedding"


def moves_a_label(old: Any, new: Any) -> bool:
    """Tells whether a label of one `id2label` has another number in the next. A new name moves none."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    return any(name in old.values() and old.get(str(number)) != name for number, name in new.items())


def says_nothing_of(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Tells whether a setting is gone that was empty, or that has no meaning without another."""
    if name == LABELS:  # With other labels or more of them, the head is a new one.
        return len(old[name]) != len(new.get(name) or ()) or not moves_a_label(old[name], new[name])
    if name == HEAD:
        return not old[name] or name not in new
    is_idle = not old[name] or name in (TOKEN_TYPES, "include_prompt")
    return name in POOLING_CAUSES and name not in new and is_idle


def pooling_modes(pooler: dict[str, Any]) -> list[str]:
    """Earlier releases save a switch for each mode, such as `pooling_mode_mean_tokens`."""
    switched = [key.removeprefix("pooling_mode_") for key, value in pooler.items() if value is True]
    named = pooler.get("pooling_mode") or [each for each in switched if each != "include_prompt"]
    modes = named if isinstance(named, list) else [named]
    return sorted(str(each).removesuffix("_tokens").removesuffix("_token") for each in modes)
