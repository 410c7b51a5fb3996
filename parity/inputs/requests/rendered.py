"""Reads a prompt that its client rendered, and sent as text or as IDs, back into the chat that it spells."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from msgspec import structs

from parity.cases import Chat
from parity.inputs.contract import hidden, is_system
from parity.inputs.requests.later_turns import History
from parity.inputs.requests.template_marks import (
    MARKED_ANSWER,
    MARKED_QUESTION,
    MARKED_SYSTEM,
    MARKER,
    SHORTEST_MARK,
    START_OF_A_MARK,
    TOOL_START,
    Template,
    template_of,
)
from parity.inputs.trained.conventions import Conventions
from parity.sequences import first_difference

_MOST_LINES = 1000
_INLINE_SYSTEM = re.compile(r"(?s)(?=\s)(.*?)\n\n(\S.*)")
_STRING_OR_BRACE = re.compile(rb"""("(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')(\s*:)?|[{}]""")


@dataclass(frozen=True)
class Rendered:
    template: Template
    ids: list[int]
    """The prompt's IDs, without BOS."""
    text: bytes
    has_tools: bool
    chat: Chat
    """Its messages before the answer that it asks for. Its tools are not read back."""
    ends_in_generation_prompt: bool = False
    """The client wrote no part of the answer."""
    shows_system: bool = True
    """It is False where the system prompt cannot be told from the tools beside it."""

    @staticmethod
    def read(model: Conventions, ids: list[int]) -> "Rendered | None":
        """Returns None for a prompt that has none of the chat template's turns."""
        template = template_of(model)
        if (chat := model.read_chat(ids)) is None:
            return None
        chat = template.as_a_prompt(chat)
        text = model.spelling.of(ids := ids[model.leading_bos(ids) :])
        has_tools = template.has_tools(text)
        read = Rendered(template, ids, text, has_tools, chat, shows_system=not has_tools)
        readings = read._readings()
        if read._only_quotes_tools:
            readings = chain(replace(read, has_tools=False, shows_system=True)._readings(), readings)
        return next((each for each in readings if each.is_rendering_of(each.chat)), read)

    @property
    def _only_quotes_tools(self) -> bool:
        """A question or an answer has JSON like a tool's, and nothing stands where the template puts them."""
        template, mark = self.template, self.template.tools_mark
        if not (self.has_tools and mark) or MARKER in mark or mark.strip()[:START_OF_A_MARK] in self.text:
            return False
        return not any(
            template.has_tools(each["content"].encode()) for each in self.chat.messages if is_system(each)
        )

    def _readings(self) -> Iterator["Rendered"]:
        """Yields what the prompt may be a rendering of, with what explains most of it first."""
        chats = [self.chat.with_template_defaults(each) for each in self.template.modes]
        for is_whole in (True, False):
            own = replace(self, ends_in_generation_prompt=is_whole)
            for chat in chats if is_whole else sorted(chats, key=self._rank_for_a_prefill):
                yield from (replace(own, chat=each, shows_system=True) for each in self._systems(chat))
            # Where the opening is not known, only the ending can show a mode.
            yield from (replace(own, chat=each) for each in [self.chat, *(chats if is_whole else ())])

    def _rank_for_a_prefill(self, chat: Chat) -> tuple[int, bool]:
        """Unless the opening shows a mode, `<think>` is a prefill, and not half of an empty think block."""
        return -len(self.template.opening(chat, self.has_tools)), chat != self.chat

    def _systems(self, chat: Chat) -> Iterator[Chat]:
        """Yields the chat with no system prompt and with the client's. A template may add to that turn."""
        rest = chat.messages[1:] if chat.messages and is_system(chat.messages[0]) else chat.messages
        marked = structs.replace(chat, messages=[MARKED_SYSTEM])
        later = self.template.from_tools_to_question(marked) if self.has_tools else b""
        before, found, after = (later or self.template.opening(marked, self.has_tools)).partition(MARKER)
        if found and after.strip() and (rest or self.has_tools):
            start = self.text.find(before) if later else 0
            own = self.template.model.typed(self.text[start + len(before) :].partition(after)[0])
            # A greeting may stand between it and the question.
            is_one_turn = not (later and self.template.model.special_text.search(own.encode()))
            for system in ([], [MARKED_SYSTEM | {"content": own}])[: 1 + is_one_turn]:
                read = structs.replace(chat, messages=[*system, *(rest or [MARKED_QUESTION])])
                if self.template.opening(read, self.has_tools) and self._opens_as(read):
                    yield read

    def _opens_as(self, chat: Chat) -> bool:
        later = self.template.from_tools_to_question(chat) if self.has_tools else b""
        return self.text.startswith(self.template.opening(chat, self.has_tools)) and later in self.text

    @property
    def lacks_generation_prompt(self) -> bool:
        """It ends in a question, in padding, after a finished turn, or inside the generation prompt."""
        if self.ends_in_generation_prompt or any(
            self.text.endswith(self.template.generation_prompt(self.chat.with_template_defaults(each)))
            for each in self.template.modes
        ):
            return False
        model, ending = self.template.model, self.template.ending(self.chat)
        closing = self.template.ending(self.chat, asks=False).rstrip()
        padding = {model.pad, model.inspected.facts.role_id("unk")} - {None}  # Padding with 0 is often UNK.
        if model.last_token(self.ids) in model.stops | padding:
            return True
        # DeepSeek's template closes no question. There, a prompt may end where an answer can start.
        answered = self.template.answered.partition(MARKER)[2]
        shortest = len(closing) or max(first_difference(ending, answered) + 1, SHORTEST_MARK)
        if self.text.endswith(tuple(ending[:cut] for cut in range(shortest, len(ending)))):
            return True
        # `read_chat` puts a question mark after a message that breaks off.
        last = self.chat.messages[-1]["content"].removesuffix("?").strip().encode()
        header = self.template.generation_prompt(self.chat).strip()[:SHORTEST_MARK]
        is_unanswered = not (self.chat.add_generation_prompt or self.has_tools or header in last)
        return is_unanswered and bool(last) and self.text.rstrip().endswith(last)

    @property
    def pads_generation_prompt(self) -> bool:
        """White space follows it, and is no part of the template's own answers, as a line break is in GLM."""
        template, bare = self.template, self.text.rstrip()
        chats = [self.chat.with_template_defaults(each) for each in template.modes]
        # SmolLM3 states its mode at the start. Another mode's ending is then a prefill.
        chats = [
            each for each in chats if self.text.startswith(template.opening(each, self.has_tools))
        ] or chats
        asking = [each for each in map(template.generation_prompt, chats) if each.strip()]
        ends = [each.rstrip() + self.text[len(bare) :] for each in asking if bare.endswith(each.rstrip())]
        if not ends or self.text.endswith(tuple(asking)):
            return False
        # A space belongs to the first word's token, so a prompt may not end in one.
        answered = b"" if self.text.endswith(b" ") else template.answered
        return not any(each in answered for each in ends)

    @property
    def has_later_system(self) -> bool:
        """With tools, a template may write system turns of its own."""
        mark = self.template.later_system_mark
        return mark is not None and mark in self.text and not self.has_tools

    @property
    def offers_tools(self) -> bool | None:
        """It is None where tools would not show, and where what looks like one may be a message's text."""
        template, mark = self.template, self.template.tools_mark
        if self.has_tools:
            return self.shows_system or bool(mark and mark.strip() in self.text) or None
        return False if template.shows_tools else None

    @property
    def misframes_its_tools(self) -> bool:
        """Its tools stand neither as the template writes them, nor as plain text in a message."""
        template = self.template
        if not self.has_tools:
            return False
        mark = template.tools_mark
        if mark and mark.strip() in self.text and template.after_tools not in self.text:
            return True
        spellings = set(map(template.spelling_of, self._first_tool_forms)) - {None}
        if spellings and template.first_tool(self.text) not in spellings:
            return True
        if self.shows_system:
            return False
        opening = template.opening(structs.replace(self.chat, messages=[]), has_tools=True)
        if (opening and self.text.startswith(opening)) or not (chat := template.model.read_chat(self.ids)):
            return False
        plain = Rendered(template, self.ids, self.text, False, template.as_a_prompt(chat))
        return not any(each.is_rendering_of(each.chat) for each in plain._readings())

    @cached_property
    def _first_tool_forms(self) -> list[dict[str, Any]]:
        """Its first tool bare, and then wrapped as the API has it. A template may write both alike."""
        if (spelled := self.template.first_tool(self.text)) is None:
            return []
        tool = json.loads(spelled)
        inner = tool.get("function")
        return [inner, tool] if isinstance(inner, dict) else [tool, {"type": "function", "function": tool}]

    def has_tools_unlike(self, wrapped: bool) -> bool:
        """Tells whether the template would write its tools otherwise, if given them wrapped, or bare."""
        forms = self._first_tool_forms
        written = self.template.spelling_of(forms[wrapped]) if forms else None
        return written not in (None, self.template.first_tool(self.text))

    @property
    def has_strict_tools(self) -> bool:
        """A message may hold that key too, so it counts only beside the other keys of a tool."""
        starts = TOOL_START.finditer(self.text) if b"strict" in self.text else ()
        objects = (_keys_of_object(self.text, each.start()) for each in starts)
        return any(
            b"strict" in keys and (b"function" in keys or {b"name", b"parameters"} <= keys)
            for keys in objects
        )

    def lacks_inline_system(self, digest: str) -> bool:
        """Tells whether a system prompt is missing, where the template writes one into a user's turn."""
        since_question = self.text.rpartition(self.template.ending(Chat([])) or MARKER)[2]
        if self.template.drops_answered_system and self.template.model.special_text.search(since_question):
            return False
        if self.has_tools:
            return self._lacks_system_after_tools(digest)
        probe = self.template.model.read_chat(self.template.ids(Chat([MARKED_SYSTEM, MARKED_QUESTION])))
        is_readable = probe is not None and _opens_a_question(hidden(MARKED_SYSTEM["content"]), probe)
        if not is_readable or _opens_a_question(digest, self.chat):
            return False
        # That chat ends at the first special token that a message quotes.
        model = self.template.model
        turns = History(model, self.ids).turns
        whole = Chat([{"role": each.role, "content": model.typed(each.content)} for each in turns])
        return not _opens_a_question(digest, whole)

    def _lacks_system_after_tools(self, digest: str) -> bool:
        model, plain = self.template.model, Chat([MARKED_QUESTION])
        mark = self.template.from_tools_to_question(plain)
        if not mark or mark not in self.text or (model.chat and "system" in model.chat.following):
            return False
        question = self.text.rpartition(mark)[2].partition(self.template.ending(plain))[0]
        return not _opens_a_question(digest, Chat([MARKED_QUESTION | {"content": model.typed(question)}]))

    def is_rendering_of(self, chat: Chat) -> bool:
        """Later turns may hold sampled IDs, or reasoning that the template drops, so they need not match."""
        template, asked = self.template, first_prompt(chat)
        if self.ends_in_generation_prompt and not self.text.endswith(template.generation_prompt(chat)):
            return False
        if self.has_tools:
            return not self.shows_system or self._opens_as(chat)
        if self._starts_with(template.ids(chat)) or self._starts_with(first := template.ids(asked)):
            return True
        # Gemma's template writes a system prompt into the first question, and trims only the question.
        if inline := _INLINE_SYSTEM.fullmatch(chat.messages[0]["content"]) if chat.messages else None:
            apart = [MARKED_SYSTEM | {"content": inline[1]}, MARKED_QUESTION | {"content": inline[2]}]
            if not is_system(chat.messages[0]) and self.is_rendering_of(
                structs.replace(chat, messages=[*apart, *chat.messages[1:]])
            ):
                return True
        # A template may write less before an earlier answer or a prefill, such as no `<think>`.
        if self.ends_in_generation_prompt:
            later = template.ids(
                structs.replace(asked, messages=[*asked.messages, MARKED_ANSWER, MARKED_QUESTION])
            )
            return self._starts_with(first[: first_difference(first, later)])
        prefill = Chat([*asked.messages, MARKED_ANSWER], False, True, None, chat.template_kwargs, chat.date)
        before, found, _ = template.text(prefill).rpartition(MARKER)
        shared = first[: first_difference(first, template.ids(prefill))]
        return bool(found) and self.text.startswith(before) and self._starts_with(shared)

    def _starts_with(self, ids: list[int]) -> bool:
        """The last token may have merged with the start of an answer that the client wrote."""
        is_alike = bool(ids) and self.ids[: len(ids) - 1] == ids[:-1]
        return is_alike and self.text.startswith(self.template.model.spelling.of(ids))


def _keys_of_object(text: bytes, start: int) -> set[bytes]:
    """Reads the object that opens at `start`, whether it is written as JSON or as Python prints it."""
    keys, depth = set[bytes](), 0
    for each in _STRING_OR_BRACE.finditer(text, start):
        depth += (each[0] == b"{") - (each[0] == b"}")
        if not depth:
            break
        if depth == 1 and each[2]:
            keys.add(each[1][1:-1])
    return keys


def _opens_a_question(digest: str, chat: Chat) -> bool:
    """Tries each run of lines at the start of the first and the last question, after at most one mark."""
    questions = [each["content"] for each in chat.messages if each["role"] == "user"]
    for lines in (each.split("\n") for each in {*questions[:1], *questions[-1:]}):
        runs = ("\n".join(lines[start:end]) for end in range(1, len(lines)) for start in (0, 1))
        if len(lines) > _MOST_LINES or any(hidden(each.strip()) == digest for each in runs):
            return True
    return False


def first_prompt(chat: Chat) -> Chat:
    answers = (at for at, each in enumerate(chat.messages) if at and each["role"] == "assistant")
    if (at := next(answers, None)) is None:
        return chat
    return structs.replace(chat, messages=chat.messages[:at], add_generation_prompt=True)
