"""Backends written against the plug-in contract of 0.1.0. They must run unchanged on every later release."""

import json
import os
from pathlib import Path

from tokenizers import Tokenizer


class Exact:
    operations = ("encode", "decode", "decode:skip-special", "stream")
    packages = ("tokenizers",)

    def __init__(self, model):
        self.folder = Path(model["folder"])
        self.tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def encode(self, case):
        return self.tokenizer.encode(case["text"], add_special_tokens=case["add_special_tokens"]).ids

    def decode(self, case):
        return self.tokenizer.decode(case["ids"], case["skip_special_tokens"])

    def stream(self, case):
        skip = case["skip_special_tokens"]
        before = self.tokenizer.decode(case["prompt"], skip)
        whole = self.tokenizer.decode(case["prompt"] + case["output"], skip)
        return whole[len(os.path.commonprefix([before, whole])) :]  # noqa: RUF071 (these are no paths)


class Strips(Exact):
    def encode(self, case):
        return super().encode(case | {"text": case["text"].strip()})


class DoublesBos(Exact):
    def encode(self, case):
        ids = super().encode(case)
        return [0, *ids] if case["add_special_tokens"] else ids


class RefusesAccents(Exact):
    reads = "other"

    def encode(self, case):
        if "é" in case["text"]:
            raise ValueError("This backend takes no accents.")
        return super().encode(case)


class TrimsOutput(Exact):
    def decode(self, case):
        return super().decode(case).strip()

    def stream(self, case):
        return super().stream(case).lstrip()


class OwnTemplate(Exact):
    """It renders a chat by hand, and forgets the tools and the BOS."""

    operations = (*Exact.operations, "chat")

    def chat(self, case):
        turns = "".join(f"<|turn|>{each['role']}\n{each.get('content')}<|end|>" for each in case["messages"])
        prompt = "<|turn|>assistant\n" if case["add_generation_prompt"] else ""
        return self.tokenizer.encode(turns + prompt, add_special_tokens=False).ids


class Declines(Exact):
    def __init__(self, model):
        raise NotImplementedError("This backend does not run this model.")


class LacksLibrary(Exact):
    def __init__(self, model):
        raise ImportError("The library of this backend is missing.")


class Listens:
    """It refuses every case, and writes what it was given to heard.jsonl beside the model."""

    operations = (
        *("encode", "encode:split-special", "encode:pair", "encode:truncate", "decode"),
        *("decode:skip-special", "stream", "stream:stop", "chat", "batch", "pad"),
    )

    def __init__(self, model):
        self.log = Path(model["folder"]).parent / "heard.jsonl"
        self._note("model", {key: model[key] for key in ("folder", "files", "source", "revision")})

    def _note(self, method, given):
        with self.log.open("a") as log:
            print(json.dumps([method, {key: type(value).__name__ for key, value in given.items()}]), file=log)

    def _refuse(self, case):
        self._note(case["operation"], case)
        raise ValueError("This backend only listens.")

    encode = decode = stream = chat = batch = pad = _refuse
