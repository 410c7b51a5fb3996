"""Reads a prompt that its client rendered, and sent as text or as IDs, back into the chat that it spells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from parity.cases import Chat
from parity.cases.contract import THINKING
from parity.inputs.contract import hidden, is_system
from parity.inputs.trained.reading import Conventions
from parity.sequences import first_difference

_MARKER, _MOST_LINES = "zq0jx", 1000
_QUESTION = {"role": "user", "content": _MARKER}
_REST = {"description": "-", "parameters": {"type": "object", "properties": {}}}
_UNLIKE_TOOLS = (
    {"type": "function", "function": {"name": "a", **_REST}},
    {"function": {**_REST, "name": "b"}, "type": "function"},
)
"""Their renderings differ from the start, which shows where a template begins to write tools."""


@dataclass(frozen=True)
class Rendered:
    model: Conventions
    ids: list[int]
    """The prompt's IDs, without BOS."""
    chat: Chat
    """Its messages before the answer that it asks for. Of a prompt with tools, only the first counts."""
    ends_in_generation_prompt: bool = False
    """The client wrote no part of the answer."""
    shows_system: bool = True
    """It is False where the system prompt cannot be told from the tools beside it."""

    @staticmethod
    def read(model: Conventions, ids: list[int]) -> "Rendered | None":
        """Returns None for a prompt that has none of the chat template's turns."""
        if (chat := model.read_chat(ids)) is None:
            return None
        asks = len(chat.messages) > 1 and chat.messages[-1]["role"] == "assistant"
        messages = chat.messages[: -1 if asks else None]
        prompt = structs.replace(chat, messages=messages, add_generation_prompt=asks)
        read = Rendered(model, ids[model.leading_bos(ids) :], prompt)
        read = read._with_system_before_tools() if read.has_tools else read
        wholes = (replace(read, chat=each, ends_in_generation_prompt=True) for each in _modes(read.chat))
        return next((each for each in wholes if each.is_rendering_of(each.chat)), read)

    @cached_property
    def text(self) -> bytes:
        return self.model.spelling.of(self.ids)

    @cached_property
    def has_tools(self) -> bool:
        return self.model.shows_tools(self.text, may_be_calls=False)

    @property
    def lacks_generation_prompt(self) -> bool:
        """It ends in a question, after a finished turn, or part-way through the generation prompt."""
        if any(self.text.endswith(self._ending(each)) for each in _modes(self.chat)):
            return False
        ending, closing = self._ending(self.chat), self._ending(self.chat, False).rstrip()
        cuts = range(len(closing), len(ending)) if closing else ()
        # `read_chat` puts a question mark after a message that breaks off.
        last = self.chat.messages[-1]["content"].removesuffix("?").strip().encode()
        is_in_a_question = not (self.chat.add_generation_prompt or self.has_tools) and bool(last)
        return (
            self.model.last_token(self.ids) in self.model.stops
            or self.text.endswith(tuple(ending[:cut] for cut in cuts))
            or (is_in_a_question and self.text.rstrip().endswith(last))
        )

    def lacks_inline_system(self, digest: str) -> bool:
        """Tells whether a system prompt is missing, where the template writes one into a user's turn."""
        if self.has_tools:
            return False
        probe = self._ids_of(Chat([{"role": "system", "content": "Be brief."}, _QUESTION]))
        read = self.model.read_chat(probe)
        is_readable = read is not None and _opens_a_question(hidden("Be brief."), read)
        return is_readable and not _opens_a_question(digest, self.chat)

    def is_rendering_of(self, chat: Chat) -> bool:
        """Later turns may hold sampled IDs, or reasoning that the template drops, so they need not match."""
        if self.ends_in_generation_prompt and not self.text.endswith(self._ending(chat)):
            return False
        if self.has_tools:
            return not self.shows_system or self.text.startswith(self._before_tools(chat))
        return self._starts_with(chat) or self._starts_with(first_prompt(chat))

    def _starts_with(self, chat: Chat) -> bool:
        """The last token may have merged with the start of an answer that the client wrote."""
        ids = self._ids_of(chat)
        is_alike = bool(ids) and self.ids[: len(ids) - 1] == ids[:-1]
        return is_alike and self.text.startswith(self.model.spelling.of(ids))

    def _ids_of(self, chat: Chat) -> list[int]:
        ids = self.model.inspected.side.ask(chat).ids or []
        return ids[self.model.leading_bos(ids) :]

    def _with_one_question(self, chat: Chat, **changes: object) -> bytes:
        messages = [*filter(is_system, chat.messages[:1]), _QUESTION]
        return self.model.spelling.of(self._ids_of(structs.replace(chat, messages=messages, **changes)))

    def _ending(self, chat: Chat, asks: bool = True) -> bytes:
        """Returns what the template writes after the last question."""
        return self._with_one_question(chat, add_generation_prompt=asks).rpartition(_MARKER.encode())[2]

    def _before_tools(self, chat: Chat) -> bytes:
        one, other = (self._with_one_question(chat, tools=[each]) for each in _UNLIKE_TOOLS)
        return one[: first_difference(one, other)]

    def _with_system_before_tools(self) -> "Rendered":
        """A template writes tools into a turn, so that turn's content is more than the client's message."""

        def with_system(*content: str) -> Chat:
            system = [{"role": "system", "content": each} for each in content]
            return structs.replace(self.chat, messages=[*system, _QUESTION])

        before, found, after = self._before_tools(with_system(_MARKER)).partition(_MARKER.encode())
        own = self.model.typed(self.text[len(before) :].partition(after or b"\0")[0])
        for chat in (with_system(), with_system(own)) if found and after.strip() else ():
            if (opening := self._before_tools(chat)) and self.text.startswith(opening):
                return replace(self, chat=chat)
        return replace(self, shows_system=False)


def _opens_a_question(digest: str, chat: Chat) -> bool:
    """Tries each run of lines at the start of the first and the last question, after at most one mark."""
    questions = [each["content"] for each in chat.messages if each["role"] == "user"]
    for lines in (each.split("\n") for each in {*questions[:1], *questions[-1:]}):
        runs = ("\n".join(lines[start:end]) for end in range(1, len(lines)) for start in (0, 1))
        if len(lines) > _MOST_LINES or any(hidden(each.strip()) == digest for each in runs):
            return True
    return False


def _modes(chat: Chat) -> Iterator[Chat]:
    """Many templates show only in the generation prompt whether thinking is on."""
    yield chat
    yield from (chat.with_template_defaults({THINKING: each}) for each in (False, True))


def first_prompt(chat: Chat) -> Chat:
    answers = (at for at, each in enumerate(chat.messages) if at and each["role"] == "assistant")
    if (at := next(answers, None)) is None:
        return chat
    return structs.replace(chat, messages=chat.messages[:at], add_generation_prompt=True)
