"""Asks what a client receives when the model answers a conversation with given IDs."""

from typing import Annotated, Any

import msgspec

from parity.cases.operations.base import FROZEN_DATE, Date, Message, Operation, TokenIds, with_options
from parity.cases.shrink import Shrinker
from parity.text import as_json


class Reply(Operation, frozen=True, tag="reply"):
    """Its answer is the assistant's message, as the server's detokenizer and parsers make it."""

    messages: list[Message]
    output: TokenIds
    """What the model samples. The last ID stops generation."""
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    date: Date = FROZEN_DATE
    tokens_per_delta: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """With a number, the reply is streamed, and the client puts it together."""
    skip_special_tokens: bool = True
    """True leaves it to the server, as clients do, and a server skips them unless it is set up not to."""

    def unusual_options(self) -> dict[str, object]:
        return {"stream": self.tokens_per_delta}

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(tools=None, template_kwargs={}, tokens_per_delta=None)
        shrinker.shorten("messages")

    def describe(self) -> str:
        return with_options(
            f"reply {as_json(self.output)} to {as_json(self.messages)}",
            tools=self.tools,
            template_kwargs=self.template_kwargs,
            tokens_per_delta=self.tokens_per_delta,
        )
