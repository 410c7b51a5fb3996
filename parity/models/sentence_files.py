"""Reads what sentence-transformers' files say about a model's input."""

from pathlib import PurePosixPath
from typing import Any

from parity.models import files
from parity.models.facts import Facts
from parity.models.locate import Model

_OF_CROSS_ENCODERS = ("sentence_transformers", "sbert_ce_default_activation_function")
"""Before version 5.4, a cross-encoder was saved with no modules.json, and one of these in config.json."""


def is_sentence_model(model: Model) -> bool:
    """Tells whether sentence-transformers saved this folder."""
    return bool(model.modules()) or any(key in model.settings(files.CONFIG) for key in _OF_CROSS_ENCODERS)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _of_module(module: files.Module, model: Model, pattern: str) -> dict[str, Any]:
    folder = PurePosixPath(module.path)
    names = (each for each in model.files if PurePosixPath(each).parent == folder)
    return next((model.settings(each) for each in names if files.matches(each, [pattern])), {})


def input_config(model: Model) -> dict[str, Any]:
    """Returns the settings of the first module, which is the one that tokenizes."""
    return _of_module(model.modules()[0], model, files.INPUT_CONFIGS) if model.modules() else {}


def pooler_config(model: Model) -> dict[str, Any] | None:
    poolers = (each for each in model.modules() if each.name == "Pooling")
    return next((_of_module(each, model, files.CONFIG) for each in poolers), None)


def is_embedder(model: Model) -> bool:
    """A cross-encoder may have a pooling module too, before its head."""
    is_cross_encoder = model.settings(files.SENTENCE_CONFIG).get("model_type") == "CrossEncoder"
    return pooler_config(model) is not None and not is_cross_encoder


def later_modules(model: Model) -> list[files.Module]:
    """Returns the modules that turn the hidden states into an embedding. Dropout is off outside training."""
    return [each for each in model.modules()[1:] if each.name != "Dropout"]


def module_config(module: files.Module, model: Model) -> dict[str, Any]:
    return _of_module(module, model, files.CONFIG)


def tokenizer_arguments(model: Model) -> dict[str, Any]:
    config = input_config(model)
    return _table(config.get("tokenizer_args") or config.get("processor_kwargs"))


def prompts(model: Model) -> dict[str, str]:
    """Returns the prompts by name. An empty one adds nothing, and is left out."""
    named = _table(model.settings(files.SENTENCE_CONFIG).get("prompts")) if model.modules() else {}
    return {name: text for name, text in named.items() if text and isinstance(text, str)}


def default_prompt(model: Model) -> str:
    return prompts(model).get(str(model.settings(files.SENTENCE_CONFIG).get("default_prompt_name")), "")


def uses_chat_template(model: Model) -> bool:
    return "message" in _table(input_config(model).get("modality_config"))


def max_length(model: Model, facts: Facts) -> int | None:
    """Returns the number of tokens to which training cuts a text. Version 6 saves it with the tokenizer."""
    stated = tokenizer_arguments(model).get("model_max_length") or input_config(model).get("max_seq_length")
    if type(stated) is int and stated > 0:
        return stated
    limits = facts.options.get("model_max_length"), model.configured.context_length()
    return min((int(each) for each in limits if isinstance(each, int | float) and each > 0), default=None)
