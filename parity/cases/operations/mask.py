"""Asks which IDs of a conversation the chat template marks as the assistant's, and so as trained."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec.structs import replace

from parity.cases.operations.base import FROZEN_DATE, Date, Message, Operation, with_options
from parity.cases.operations.chat import Chat
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, keywords, literal
from parity.text import as_json


class Mask(Operation, frozen=True, tag="mask"):
    """Its answer has the conversation's IDs and text, and transformers' assistant mask."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    date: Date = FROZEN_DATE
    template: str | None = None
    """A template to use in place of the folder's."""

    @classmethod
    def of(cls, chat: Chat) -> Self:
        return cls(chat.messages, chat.tools, chat.template_kwargs, chat.date, chat.template)

    def as_chat(self) -> Chat:
        """Returns the case that gives the same IDs and no mask."""
        return Chat(self.messages, False, False, self.tools, self.template_kwargs, self.date, self.template)

    def with_template_defaults(self, defaults: Mapping[str, Any]) -> Self:
        return replace(self, template_kwargs={**defaults, **self.template_kwargs})

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(tools=None, template_kwargs={})
        shrinker.shorten_with_members("messages")

    def describe(self) -> str:
        return with_options(
            f"assistant mask of {as_json(self.messages)}",
            tools=self.tools,
            template_kwargs=self.template_kwargs,
            template=self.template,
        )

    def snippet(self, library: Library) -> str | None:
        if library not in (Library.TRANSFORMERS, Library.SWAPPED_TRANSFORMERS):
            return None
        return (
            f"print(tokenizer.apply_chat_template({literal(self.messages)}"
            f"{keywords(tools=self.tools, chat_template=self.template)}, return_dict=True, "
            f"return_assistant_tokens_mask=True, **{literal(self.template_kwargs)}))"
        )
