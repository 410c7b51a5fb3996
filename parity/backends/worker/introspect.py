"""What a transformers tokenizer says about itself."""

from __future__ import annotations

import json
from typing import Any

from .adapter import Json

ROLES = ("bos", "eos", "pad", "unk", "cls", "sep", "mask")
_OPTIONS = ("padding_side", "truncation_side", "clean_up_tokenization_spaces", "split_special_tokens")
_NO_LIMIT = 1 << 40


def facts_of(tokenizer: Any) -> Json:
    added = [
        {"id": token_id, "content": token.content, "special": bool(token.special)}
        for token_id, token in sorted(tokenizer.added_tokens_decoder.items())
    ]
    roles = {
        role: {"id": token_id, "content": str(getattr(tokenizer, f"{role}_token")), "special": True}
        for role in ROLES
        if (token_id := getattr(tokenizer, f"{role}_token_id", None)) is not None
        and str(getattr(tokenizer, f"{role}_token"))
    }
    templates = tokenizer.chat_template or {}
    limit = tokenizer.model_max_length
    return {
        "size": max(tokenizer.get_vocab().values()) + 1,
        "added_tokens": added,
        "roles": roles,
        "chat_templates": templates if isinstance(templates, dict) else {"default": templates},
        "gives_token_types": "token_type_ids" in getattr(tokenizer, "model_input_names", ()),
        "options": {
            **{option: getattr(tokenizer, option, None) for option in _OPTIONS},
            "model_max_length": limit if isinstance(limit, (int, float)) and limit < _NO_LIMIT else None,
        },
    }


def config_stop_ids(source: str, revision: str | None, trust_remote_code: bool) -> Any:
    """Returns `eos_token_id` as generation takes it from a model's config, or None if that does not load."""
    from transformers import AutoConfig, GenerationConfig

    try:
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=trust_remote_code)
        stated = GenerationConfig.from_model_config(config).eos_token_id
    except Exception:  # An unknown type, code that is not trusted, or a value that its class refuses.
        return None
    return [] if stated is None else stated


def pipeline_of(tokenizer: Any) -> str | None:
    """Returns the pipeline that a plain call runs, with stored truncation and padding switched off."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    backend.no_truncation()
    backend.no_padding()
    serialized = backend.to_str()
    return serialized if isinstance(serialized, str) else json.dumps(serialized)
