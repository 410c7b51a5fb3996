"""gigatoken as a backend: `pip install ./examples/gigatoken_backend`, then `--backend gigatoken`."""

from typing import Any

import gigatoken


class Gigatoken:
    operations = ("encode", "encode:split-special", "pad", "decode", "decode:skip-special")
    packages = ("gigatoken",)

    def __init__(self, model: dict[str, Any]) -> None:
        self.tokenizer = gigatoken.Tokenizer(model["folder"] + "/tokenizer.json").as_hf()

    def encode(self, case: dict[str, Any]) -> list[int]:
        options = {name: case[name] for name in ("add_special_tokens", "split_special_tokens")}
        return list(self.tokenizer(case["text"], **options)["input_ids"])

    def pad(self, case: dict[str, Any]) -> list[int]:
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        return [token for row in self.tokenizer(case["texts"], padding=True)["input_ids"] for token in row]

    def decode(self, case: dict[str, Any]) -> str:
        return str(self.tokenizer.decode(case["ids"], skip_special_tokens=case["skip_special_tokens"]))
