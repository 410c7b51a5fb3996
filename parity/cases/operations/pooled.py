"""Turns a text, or a query and a document, into the input of an embedder, a reranker or a classifier."""

from typing import Any, Literal

from msgspec.structs import replace

from parity.cases.operations.base import Operation, StoredInput, with_options
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, keywords, literal
from parity.text import quoted

_SHORT_TEXT = 40


class _Request(StoredInput, frozen=True, tag="pooled"):
    path: str
    body: dict[str, Any]


class Pooled(Operation, frozen=True, tag="pooled"):
    """Beside the IDs, an answer's `message` holds the token types, unless all of them are 0."""

    text: str
    document: str | None = None
    route: Literal["/v1/embeddings", "/v2/embed", "/rerank", "/classify"] = "/v1/embeddings"
    prompt_name: str | None = None
    """One of the model's prompts, which /v2/embed takes as `input_type`."""
    truncate_prompt_tokens: int | None = None
    truncation_side: Literal["left", "right"] | None = None

    def questions(self) -> list[Any]:
        """Training cuts a text as the model's files say, whatever a request asks for."""
        return [replace(self, truncate_prompt_tokens=None, truncation_side=None)]

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(truncation_side=None, truncate_prompt_tokens=None, document=self.document and "a")
        for name in ("text", "document")[: 1 + bool(shrinker.probe.document)]:
            # A text that must outrun a truncation would take thousands of tries, so only its ends are cut.
            _cut(shrinker, name, from_start=False)
            _cut(shrinker, name, from_start=True)
            if len(getattr(shrinker.probe, name)) <= _SHORT_TEXT:
                shrinker.shorten(name)

    @property
    def input_text(self) -> str | None:
        return self.text if self.document is None else None

    def contents(self) -> list[str]:
        return [self.text] if self.document is None else [self.text, self.document]

    def describe(self) -> str:
        return with_options(
            f"{self.route} {' and '.join(map(quoted, self.contents()))}",
            input_type=self.prompt_name,
            truncate_prompt_tokens=self.truncate_prompt_tokens,
            truncation_side=self.truncation_side,
        )

    def snippet(self, library: Library) -> str | None:
        if library is not Library.TRANSFORMERS:
            return None
        return f"print(tokenizer({literal(self.text)}{keywords(text_pair=self.document, truncation=True)}))"

    def http_request(self) -> tuple[str, dict[str, Any]]:
        if self.route == "/v2/embed":
            return self.route, {"texts": [self.text], "input_type": self.prompt_name}
        given = {"query": self.text, "documents": [self.document]}
        return self.route, {
            **({"input": self.text} if self.document is None else given),
            "truncate_prompt_tokens": self.truncate_prompt_tokens,
            "truncation_side": self.truncation_side,
        }

    def as_asked(self, is_served: bool) -> Any:
        return _Request(*self.http_request()) if is_served else self


def _cut(shrinker: Shrinker, name: str, from_start: bool) -> None:
    text: str = getattr(shrinker.probe, name)
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        kept = text[-middle:] if from_start else text[:middle]
        low, high = (low, middle) if shrinker.attempt(**{name: kept}) else (middle, high)
