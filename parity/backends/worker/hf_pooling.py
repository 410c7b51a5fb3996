"""Tokenizes as a trainer does, for a pooling model that sentence-transformers did not save."""

from __future__ import annotations

from .adapter import Json
from .hf import Transformers
from .pooled_input import pooled_answer


class TransformersPooling(Transformers):
    operations = ("pooled",)

    def pooled(self, case: Json) -> Json:
        limit = min(self.tokenizer.model_max_length, self.model["context"] or self.tokenizer.model_max_length)
        cut = {"truncation": True, "max_length": limit} if limit < 1 << 40 else {}
        texts = [case["text"]], None if case["document"] is None else [case["document"]]
        encoded = self.tokenizer(*texts, **cut)  # As a batch, which is how a trainer asks.
        return pooled_answer(encoded["input_ids"][0], encoded.get("token_type_ids", [()])[0])
