"""Reads a prompt that its client rendered, and sent as text or as IDs, back into the chat that it spells."""

from dataclasses import dataclass

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.inputs.trained.reading import Conventions


@dataclass(frozen=True)
class Rendered:
    model: Conventions
    ids: list[int]
    """The prompt's IDs, without BOS."""
    chat: Chat
    """Its messages before the answer that it asks for."""

    @staticmethod
    def read(model: Conventions, ids: list[int]) -> "Rendered | None":
        """Returns None for a prompt that has none of the chat template's turns."""
        if (chat := model.read_chat(ids)) is None:
            return None
        asks = len(chat.messages) > 1 and chat.messages[-1]["role"] == "assistant"
        prompt = replace(chat, messages=chat.messages[: -1 if asks else None], add_generation_prompt=asks)
        return Rendered(model, ids[model.leading_bos(ids) :], prompt)

    @property
    def text(self) -> bytes:
        return self.model.spelling.of(self.ids)

    @property
    def has_tools(self) -> bool:
        """The template has written them into a turn, so that turn's own content is not known."""
        return self.model.shows_tools(self.text, may_be_calls=False)

    def starts_with(self, expected: Answer) -> bool:
        """The last token may have merged with the start of an answer that the client wrote."""
        ids = (expected.ids or [])[self.model.leading_bos(expected.ids or []) :]
        is_alike = bool(ids) and self.ids[: len(ids) - 1] == ids[:-1]
        return is_alike and self.text.startswith(self.model.spelling.of(ids))

    def is_rendering_of(self, chat: Chat) -> bool:
        """Later turns may hold sampled IDs, or reasoning that the template drops, so the first is enough."""
        ask = self.model.inspected.side.ask
        return self.starts_with(ask(chat)) or self.starts_with(ask(first_prompt(chat)))


def first_prompt(chat: Chat) -> Chat:
    answers = (at for at, each in enumerate(chat.messages) if at and each["role"] == "assistant")
    at = next(answers, None)
    return chat if at is None else replace(chat, messages=chat.messages[:at], add_generation_prompt=True)
