"""Encodes several texts in one call. The answer is the rows of IDs, joined."""

from parity.cases.answer import Answer
from parity.cases.operations.base import Operation
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, literal
from parity.models.pipeline import Pipeline
from parity.text import as_json


class _SeveralTexts(Operation, frozen=True):
    texts: list[str]

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.shorten_with_members("texts")

    def describe(self) -> str:
        return f"{self.operation} {as_json(self.texts)}"


class Batch(_SeveralTexts, frozen=True, tag="batch"):
    """Texts encoded in one call, with no padding asked for; the answer is the rows, joined."""

    def answer_with(self, pipeline: Pipeline) -> Answer:
        rows = pipeline.tokenizer.encode_batch_fast(self.texts, add_special_tokens=False)
        return Answer([token for row in rows for token in row.ids])

    def snippet(self, library: Library) -> str:
        arguments = f"{literal(self.texts)}, add_special_tokens=False"
        if library.is_called_like_transformers:
            return f'print(tokenizer({arguments})["input_ids"])'
        return f"print([row.ids for row in tokenizer.encode_batch({arguments})])"


class Pad(_SeveralTexts, frozen=True, tag="pad"):
    """Texts encoded as one padded batch; the answer is the rows, joined. EOS stands in for a missing pad."""

    def snippet(self, library: Library) -> str | None:
        if not library.is_called_like_transformers:
            return None
        return (
            "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token\n"
            f'print(tokenizer({literal(self.texts)}, padding=True)["input_ids"])'
        )
