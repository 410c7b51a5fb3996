"""Libraries that read one file of the folder, without transformers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .adapter import Adapter, Json, Unsupported, flatten, join_stream


def _file(model: Json, name: str) -> str:
    path = Path(model["folder"]) / name
    if not path.is_file():
        raise Unsupported(f"it reads {name}, and the model has none")
    return str(path)


class Tokenizers(Adapter):
    operations: tuple[str, ...] = ("encode", "batch", "decode", "decode:skip-special", "stream")
    packages = ("tokenizers",)
    independent = False

    def __init__(self, model: Json) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
        self.compiled = hasattr(self.tokenizer, "compile")  # From 1.0 on, a rewrite with a new interface.
        self.independent = self.compiled
        if self.compiled:
            self.tokenizer = self.tokenizer.compile()
        else:
            self.operations += ("encode:pair",)

    def encode(self, case: Json) -> Any:
        pair = () if case["pair"] is None else (case["pair"],)
        return self.tokenizer.encode(case["text"], *pair, add_special_tokens=case["add_special_tokens"]).ids

    def batch(self, case: Json) -> list[int]:
        return flatten(
            row.ids for row in self.tokenizer.encode_batch(case["texts"], add_special_tokens=False)
        )

    def decode(self, case: Json) -> Any:
        return self.tokenizer.decode(case["ids"], case["skip_special_tokens"])

    def stream(self, case: Json) -> str:
        prompt, skip = case["prompt"], case["skip_special_tokens"]
        if self.compiled:
            return join_stream(self.tokenizer.decode_stream(prompt, skip).step, case["output"])
        from tokenizers import decoders

        stream = decoders.DecodeStream(ids=prompt, skip_special_tokens=skip)
        return join_stream(lambda token: stream.step(self.tokenizer, token), case["output"])


class Fastokens(Adapter):
    operations = ("encode", "encode:split-special", "decode", "decode:skip-special", "stream")
    packages = ("fastokens",)

    def __init__(self, model: Json) -> None:
        from fastokens import Tokenizer

        self.tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))

    def encode(self, case: Json) -> Any:
        options = {name: case[name] for name in ("add_special_tokens", "split_special_tokens")}
        return self.tokenizer.encode(case["text"], **options).ids

    def decode(self, case: Json) -> Any:
        return self.tokenizer.decode(case["ids"], case["skip_special_tokens"])

    def stream(self, case: Json) -> str:
        from fastokens._native import DecodeStream

        stream = DecodeStream(case["prompt"], case["skip_special_tokens"])
        return join_stream(lambda token: stream.step(self.tokenizer, token), case["output"])


class SentencePiece(Adapter):
    operations = ("encode", "decode", "decode:skip-special")
    packages = ("sentencepiece",)
    reads = "other"

    def __init__(self, model: Json) -> None:
        from sentencepiece import SentencePieceProcessor

        has_only_spiece = "spiece.model" in model["files"] and "tokenizer.model" not in model["files"]
        path = _file(model, "spiece.model" if has_only_spiece else "tokenizer.model")
        self.processor = SentencePieceProcessor(model_file=path)

    def encode(self, case: Json) -> Any:
        add_bos = case["add_special_tokens"] and self.processor.bos_id() >= 0
        return self.processor.encode(case["text"], add_bos=add_bos)

    def decode(self, case: Json) -> Any:
        return self.processor.decode(case["ids"])
