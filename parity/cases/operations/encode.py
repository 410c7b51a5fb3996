"""Turns a text into IDs."""

from typing import Any

from parity.cases.answer import Answer
from parity.cases.operations.base import Operation, ServerRoute, with_options
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, keywords, literal
from parity.models.pipeline import Pipeline
from parity.text import quoted


class Encode(Operation, frozen=True, tag="encode"):
    text: str
    add_special_tokens: bool = False
    split_special_tokens: bool = False
    pair: str | None = None
    truncate: int | None = None
    """Keep this many tokens, from the end, as vLLM's `truncate_prompt_tokens` does."""
    route: ServerRoute = "default"

    def unusual_options(self) -> dict[str, object]:
        return {
            "split-special": self.split_special_tokens,
            "pair": self.pair is not None,
            "truncate": self.truncate is not None,
            self.route: self.route != "default",
        }

    def answer_with(self, pipeline: Pipeline) -> Answer:
        if self.truncate is not None:
            keep_end = {"direction": "Left", "max_length": self.truncate, "strategy": "LongestFirst"}
            pipeline = pipeline.replacing(truncation=keep_end | {"stride": 0})
        tokenizer = pipeline.tokenizer
        tokenizer.encode_special_tokens = self.split_special_tokens
        try:
            return Answer(
                tokenizer.encode(self.text, self.pair, add_special_tokens=self.add_special_tokens).ids
            )
        finally:
            tokenizer.encode_special_tokens = False

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(
            route="default", pair=None, truncate=None, split_special_tokens=False, add_special_tokens=False
        )
        shrinker.shorten("text")

    @property
    def input_text(self) -> str:
        return self.text

    def contents(self) -> list[str]:
        return [self.text]

    def describe(self) -> str:
        return with_options(
            f"encode {quoted(self.text)}",
            add_special_tokens=self.add_special_tokens,
            split_special_tokens=self.split_special_tokens,
            pair=self.pair,
            truncate=self.truncate,
            route=self.route,
        )

    def snippet(self, library: Library) -> str:
        text = literal(self.text)
        if library is Library.SENTENCEPIECE:
            return f"print(tokenizer.encode({text}, add_bos={self.add_special_tokens}))"
        special = keywords(
            add_special_tokens=self.add_special_tokens, split_special_tokens=self.split_special_tokens or None
        )
        if not library.is_called_like_transformers:
            return f"print(tokenizer.encode({text}{keywords(pair=self.pair)}{special}).ids)"
        arguments = text + keywords(text_pair=self.pair) + special
        if not self.truncate:
            return f'print(tokenizer({arguments})["input_ids"])'
        arguments += keywords(truncation=True, max_length=self.truncate)
        return f'tokenizer.truncation_side = "left"\nprint(tokenizer({arguments})["input_ids"])'

    def http_request(self) -> tuple[str, dict[str, Any]]:
        return "/v1/completions/render", {
            "prompt": self.text,
            "add_special_tokens": self.add_special_tokens,
            "truncate_prompt_tokens": self.truncate,
        }
