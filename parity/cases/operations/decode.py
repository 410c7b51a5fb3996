"""Turns IDs into text, in one piece."""

from parity.cases.answer import Answer
from parity.cases.operations.base import Operation, TokenIds, with_options
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, keywords
from parity.models.pipeline import Pipeline
from parity.text import as_json


class Decode(Operation, frozen=True, tag="decode"):
    ids: TokenIds
    skip_special_tokens: bool = False
    clean_up: bool | None = False
    """`clean_up_tokenization_spaces`; None leaves it to the folder's configuration."""

    def unusual_options(self) -> dict[str, object]:
        return {"skip-special": self.skip_special_tokens}

    def answer_with(self, pipeline: Pipeline) -> Answer:
        return Answer(text=pipeline.tokenizer.decode(self.ids, self.skip_special_tokens))

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(skip_special_tokens=False)
        shrinker.shorten("ids")

    def describe(self) -> str:
        return with_options(
            f"decode {as_json(self.ids)}",
            skip_special_tokens=self.skip_special_tokens,
            clean_up="as configured" if self.clean_up is None else self.clean_up,
        )

    def snippet(self, library: Library) -> str:
        if library.is_called_like_transformers:
            options = keywords(
                skip_special_tokens=self.skip_special_tokens,
                clean_up_tokenization_spaces=None if library is Library.VLLM else self.clean_up,
            )
        else:
            options = "" if library is Library.SENTENCEPIECE else f", {self.skip_special_tokens}"
        return f"print(ascii(tokenizer.decode({self.ids}{options})))"
