"""Finds the marks that a chat template writes around messages and tools."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from msgspec import structs

from parity.cases import Chat
from parity.cases.contract import THINKING
from parity.inputs.contract import is_system
from parity.inputs.trained.conventions import Conventions
from parity.memo import once
from parity.sequences import first_difference, shared_end, shared_start

MARKER, SHORTEST_MARK, START_OF_A_MARK = b"zq0jx", 8, 16
MARKED_SYSTEM, MARKED_QUESTION, MARKED_ANSWER = (
    {"role": role, "content": MARKER.decode()} for role in ("system", "user", "assistant")
)
_REST = {"description": "-", "parameters": {"type": "object", "properties": {}}}
UNLIKE_TOOLS = (
    {"type": "function", "function": {"name": "a", **_REST}},
    {"function": {**_REST, "name": "b"}, "type": "function"},
)
"""Their renderings differ from the start, which shows where a template begins to write tools."""
_OTHER_TOOL = {
    "function": {
        "name": "c",
        "parameters": {"type": "object", "properties": {"d": {"type": "integer"}}, "required": ["d"]},
        "description": "e",
        "return": {"type": "string"},
    },
    "type": "function",
}
"""It ends unlike the first of those, which shows where a template has finished writing tools."""
TOOL_START = re.compile(rb"""\{\s*["'](?:type|function|name|description|parameters|strict)["']\s*:""")


@dataclass(frozen=True)
class Template:
    """Shows what a chat template writes, by rendering chats whose contents are markers."""

    model: Conventions

    def ids(self, chat: Chat) -> list[int]:
        ids = self.model.inspected.side.ask(chat).ids or []
        return ids[self.model.leading_bos(ids) :]

    def text(self, chat: Chat) -> bytes:
        return self.model.spelling.of(self.ids(chat))

    def _with_one_question(self, chat: Chat, **changes: Any) -> bytes:
        messages = [*filter(is_system, chat.messages[:1]), MARKED_QUESTION]
        return self.text(structs.replace(chat, messages=messages, **changes))

    def ending(self, chat: Chat, asks: bool = True) -> bytes:
        """Returns what follows the last question."""
        return self._with_one_question(chat, add_generation_prompt=asks).rpartition(MARKER)[2]

    def generation_prompt(self, chat: Chat) -> bytes:
        """Where the template has none of its own, the end of a question stands for it."""
        ending = self.ending(chat)
        own = ending.removeprefix(self.ending(chat, asks=False))
        return own if own.strip() else ending

    @cached_property
    def answered(self) -> bytes:
        return self.text(Chat([MARKED_QUESTION, MARKED_ANSWER], False))

    def opening(self, chat: Chat, has_tools: bool) -> bytes:
        """Returns what comes before the first tool, or else before the first question."""
        if not has_tools:
            return self._with_one_question(chat, add_generation_prompt=True).rpartition(MARKER)[0]
        return shared_start([self._with_one_question(chat, tools=[each]) for each in UNLIKE_TOOLS])

    def from_tools_to_question(self, chat: Chat) -> bytes:
        """Returns what stands between the last tool and the question, if a system prompt would be there."""
        if not self._writes_system_after_tools:
            return b""
        return self._after_last_tool(chat).rpartition(MARKER)[0]

    def _after_last_tool(self, chat: Chat) -> bytes:
        tools = (UNLIKE_TOOLS[0], _OTHER_TOOL)
        return shared_end([self._with_one_question(chat, tools=[each]) for each in tools]).lstrip(b'"}')

    @cached_property
    def _writes_system_after_tools(self) -> bool:
        chat = Chat([MARKED_SYSTEM])
        return MARKER not in self.opening(chat, True) and self._after_last_tool(chat).count(MARKER) == 2

    @cached_property
    def modes(self) -> list[dict[str, Any]]:
        """The values of `enable_thinking` that change a prompt, and the default. The longest is first."""
        found: dict[bytes, dict[str, Any]] = {}
        for each in ({}, {THINKING: False}, {THINKING: True}):
            found.setdefault(self.text(Chat([MARKED_SYSTEM, MARKED_QUESTION], template_kwargs=each)), each)
        longest_first = sorted(found, key=lambda text: (-text.rfind(MARKER), -len(text)))
        return [found[text] for text in longest_first]

    @cached_property
    def tools_mark(self) -> bytes | None:
        chat = Chat([MARKED_SYSTEM, MARKED_QUESTION])
        opening = self.opening(chat, has_tools=True)
        mark = opening[first_difference(opening, self.text(chat)) :]
        return mark if len(mark.strip()) >= SHORTEST_MARK else None

    def has_tools(self, text: bytes) -> bool:
        mark = self.tools_mark
        return self.model.shows_tools(text, may_be_calls=False) or bool(mark and mark in text)

    @cached_property
    def shows_tools(self) -> bool:
        chats = (
            Chat(each, tools=[_OTHER_TOOL])
            for each in ([MARKED_QUESTION], [MARKED_SYSTEM | {"content": "a"}, MARKED_QUESTION])
        )
        return all(self.has_tools(self.text(each)) for each in chats)

    def first_tool(self, text: bytes) -> str | None:
        """Returns a prompt's first tool as it is spelled there, if that is JSON which can be written anew."""
        mark = (self.tools_mark or b"").rpartition(MARKER)[2].strip()
        found = TOOL_START.search(text, text.find(mark)) if mark and mark in text else None
        if found is None or found.start() > text.find(mark) + len(mark):
            return None
        rest = text[found.start() :].decode(errors="replace")
        try:
            tool = rest[: json.JSONDecoder().raw_decode(rest)[1]]
        except (ValueError, RecursionError):
            return None
        return None if re.search(r"\\[^u]", tool) else tool  # Mistral's template escapes no description.

    def spelling_of(self, tool: dict[str, Any]) -> str | None:
        return self.first_tool(self.text(Chat([MARKED_SYSTEM, MARKED_QUESTION], tools=[tool])))

    @cached_property
    def after_tools(self) -> bytes:
        """What the template always writes between the last tool and the next message."""
        found = []
        for start, mode in product(([], [MARKED_SYSTEM], [MARKED_ANSWER]), self.modes):
            messages = [*start, MARKED_QUESTION]
            chats = (
                Chat(messages, tools=[each], template_kwargs=mode) for each in (UNLIKE_TOOLS[0], _OTHER_TOOL)
            )
            texts = list(map(self.text, chats))
            if texts[0] or not start:  # A template may refuse a chat that starts with a greeting.
                found.append(shared_end(texts).partition(MARKER)[0])
        # What ends the first line may still belong to a tool.
        return shared_start(found).partition(b"\n")[2]

    @cached_property
    def later_system_mark(self) -> bytes | None:
        marks = self.text(Chat([MARKED_QUESTION, MARKED_ANSWER, MARKED_SYSTEM, MARKED_QUESTION])).split(
            MARKER
        )
        usual = self.text(Chat([MARKED_SYSTEM, MARKED_QUESTION, MARKED_ANSWER, MARKED_QUESTION]))
        return marks[2] if len(marks) == 5 and marks[2] not in usual else None

    @cached_property
    def moves_later_system(self) -> bool:
        """It writes a later system message at the start, as DeepSeek's does."""
        asked = MARKED_QUESTION | {"content": "zq1jx"}
        text = self.text(Chat([asked, MARKED_SYSTEM, asked]))
        return MARKER in text.partition(asked["content"].encode())[0]

    @cached_property
    def drops_answered_system(self) -> bool:
        """It writes no system prompt once the last question has an answer or a call, as Mistral's does."""
        later = [each | {"content": "zq1jx"} for each in (MARKED_QUESTION, MARKED_ANSWER)]
        return MARKER not in self.text(Chat([MARKED_SYSTEM, *later], False))

    def as_a_prompt(self, read: Chat) -> Chat:
        """Takes the answer off a chat that was read back. An unusual generation prompt is read as text."""
        *earlier, last = read.messages
        if earlier and last["role"] == "assistant":
            return structs.replace(read, messages=earlier, add_generation_prompt=True)
        endings = (self.model.typed(self.ending(read.with_template_defaults(each))) for each in self.modes)
        ends = [last["content"].index(each) for each in endings if each.strip() and each in last["content"]]
        if not ends:
            return read
        question = last | {"content": last["content"][: min(ends)]}
        return structs.replace(read, messages=[*earlier, question], add_generation_prompt=True)


@once
def template_of(model: Conventions) -> Template:
    return Template(model)
