"""Reads a prompt that its client rendered, and sent as text or as IDs, back into the chat that it spells."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise, product
from typing import Any

from msgspec import structs

from parity.cases import Chat
from parity.cases.contract import THINKING
from parity.inputs.contract import hidden, is_system, speaker_of
from parity.inputs.trained.reading import Conventions
from parity.memo import once
from parity.sequences import first_difference

_MARKER, _SHORTEST_MARK, _START_OF_A_MARK, _MOST_LINES = b"zq0jx", 8, 16, 1000
_SYSTEM, _QUESTION, _ANSWER = (
    {"role": role, "content": _MARKER.decode()} for role in ("system", "user", "assistant")
)
_REST = {"description": "-", "parameters": {"type": "object", "properties": {}}}
_UNLIKE_TOOLS = (
    {"type": "function", "function": {"name": "a", **_REST}},
    {"function": {**_REST, "name": "b"}, "type": "function"},
)
"""Their renderings differ from the start, which shows where a template begins to write tools."""
_THINK_TAG = re.compile(rb"</?think>")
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
_TOOL_START = re.compile(rb"""\{\s*["'](?:type|function|name|description|parameters|strict)["']\s*:""")
_STRING_OR_BRACE = re.compile(rb"""("(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')(\s*:)?|[{}]""")


@dataclass(frozen=True)
class _Template:
    """Shows what a chat template writes, by rendering chats whose contents are markers."""

    model: Conventions

    def ids(self, chat: Chat) -> list[int]:
        ids = self.model.inspected.side.ask(chat).ids or []
        return ids[self.model.leading_bos(ids) :]

    def text(self, chat: Chat) -> bytes:
        return self.model.spelling.of(self.ids(chat))

    def _with_one_question(self, chat: Chat, **changes: Any) -> bytes:
        messages = [*filter(is_system, chat.messages[:1]), _QUESTION]
        return self.text(structs.replace(chat, messages=messages, **changes))

    def ending(self, chat: Chat, asks: bool = True) -> bytes:
        """Returns what follows the last question."""
        return self._with_one_question(chat, add_generation_prompt=asks).rpartition(_MARKER)[2]

    def generation_prompt(self, chat: Chat) -> bytes:
        """Where the template has none of its own, the end of a question stands for it."""
        ending = self.ending(chat)
        own = ending.removeprefix(self.ending(chat, asks=False))
        return own if own.strip() else ending

    def opening(self, chat: Chat, has_tools: bool) -> bytes:
        """Returns what comes before the first tool, or else before the first question."""
        if not has_tools:
            return self._with_one_question(chat, add_generation_prompt=True).rpartition(_MARKER)[0]
        one, other = (self._with_one_question(chat, tools=[each]) for each in _UNLIKE_TOOLS)
        return one[: first_difference(one, other)]

    @cached_property
    def modes(self) -> list[dict[str, Any]]:
        """The values of `enable_thinking` that change a prompt, and the default. The longest is first."""
        found: dict[bytes, dict[str, Any]] = {}
        for each in ({}, {THINKING: False}, {THINKING: True}):
            found.setdefault(self.text(Chat([_SYSTEM, _QUESTION], template_kwargs=each)), each)
        longest_first = sorted(found, key=lambda text: (-text.rfind(_MARKER), -len(text)))
        return [found[text] for text in longest_first]

    @cached_property
    def tools_mark(self) -> bytes | None:
        chat = Chat([_SYSTEM, _QUESTION])
        opening = self.opening(chat, has_tools=True)
        mark = opening[first_difference(opening, self.text(chat)) :]
        return mark if len(mark.strip()) >= _SHORTEST_MARK else None

    def has_tools(self, text: bytes) -> bool:
        mark = self.tools_mark
        return self.model.shows_tools(text, may_be_calls=False) or bool(mark and mark in text)

    @cached_property
    def shows_tools(self) -> bool:
        chats = (
            Chat(each, tools=[_OTHER_TOOL]) for each in ([_QUESTION], [_SYSTEM | {"content": "a"}, _QUESTION])
        )
        return all(self.has_tools(self.text(each)) for each in chats)

    def first_tool(self, text: bytes) -> str | None:
        """Returns a prompt's first tool as it is spelled there, if that is JSON which can be written anew."""
        mark = (self.tools_mark or b"").rpartition(_MARKER)[2].strip()
        found = _TOOL_START.search(text, text.find(mark)) if mark and mark in text else None
        if found is None or found.start() > text.find(mark) + len(mark):
            return None
        rest = text[found.start() :].decode(errors="replace")
        try:
            tool = rest[: json.JSONDecoder().raw_decode(rest)[1]]
        except (ValueError, RecursionError):
            return None
        return None if re.search(r"\\[^u]", tool) else tool  # Mistral's template escapes no description.

    def spelling_of(self, tool: dict[str, Any]) -> str | None:
        return self.first_tool(self.text(Chat([_SYSTEM, _QUESTION], tools=[tool])))

    @cached_property
    def after_tools(self) -> bytes:
        """What the template always writes between the last tool and the next message."""
        found = []
        for messages, mode in product(([_QUESTION], [_SYSTEM, _QUESTION]), self.modes):
            chats = (
                Chat(messages, tools=[each], template_kwargs=mode) for each in (_UNLIKE_TOOLS[0], _OTHER_TOOL)
            )
            one, other = (self.text(each)[::-1] for each in chats)
            found.append(one[: first_difference(one, other)][::-1].partition(_MARKER)[0])
        # What ends the first line may still belong to a tool.
        return min(found)[: first_difference(min(found), max(found))].partition(b"\n")[2]

    @cached_property
    def later_system_mark(self) -> bytes | None:
        marks = self.text(Chat([_QUESTION, _ANSWER, _SYSTEM, _QUESTION])).split(_MARKER)
        usual = self.text(Chat([_SYSTEM, _QUESTION, _ANSWER, _QUESTION]))
        return marks[2] if len(marks) == 5 and marks[2] not in usual else None

    @cached_property
    def exchange_marks(self) -> tuple[bytes, bytes]:
        """What opens every answer, whether or not it has reasoning, and what leads on to a question."""
        marks = self.text(Chat([_QUESTION, _ANSWER, _QUESTION])).split(_MARKER)
        if len(marks) != 4:
            return b"", b""
        earlier, last = (_THINK_TAG.split(each)[0] for each in marks[1::2])
        return earlier[: first_difference(earlier, last)].strip(), marks[2].rstrip()

    @cached_property
    def question_marks(self) -> tuple[bytes, ...]:
        """A question's header, the token and the white space that end it, and an answer's header."""
        header, mark = self.exchange_marks
        added, stop = self.model.added_text.pattern, self.model.stop_text.pattern
        opening = re.fullmatch(rb"(?s).*(?:%b)\s*(\S.*)|\s*(?:%b)\s*(\S.*)" % (stop, added), mark)
        end = re.fullmatch(rb"(?s)(%b)(\s*)(\S.*)" % added, header)
        if opening and end and end[1] in self.ending(Chat([]), asks=False):
            return opening[1] or opening[2], *end.groups()
        return ()

    @cached_property
    def around_role(self) -> tuple[bytes, ...]:
        """What stands between an answer and the next role's name, and after it, if that is spelled out."""
        marks = self.text(Chat([_QUESTION, _ANSWER, _QUESTION])).split(_MARKER)
        before, _, after = marks[2].partition(b"user") if len(marks) == 4 else (b"", b"", b"")
        return (before.lstrip(), after) if after and self.model.special_text.search(before) else ()

    @cached_property
    def role_header(self) -> re.Pattern[bytes]:
        return re.compile(rb"(\w+)".join(map(re.escape, self.around_role)) or b"(?!)")

    def last_mark(self, ids: list[int]) -> bytes:
        """Returns the text from the last special token on."""
        starts = (at for at in reversed(range(len(ids))) if ids[at] in self.model.special)
        return self.model.spelling.of(ids[next(starts, len(ids)) :])

    @cached_property
    def usual_last_mark(self) -> bytes:
        return self.last_mark(self.ids(Chat([_QUESTION])))

    @once
    def headers_for(self, role: str) -> list[bytes]:
        """The names in the headers of a chat in which a question, or an answer, has that role."""
        turns = [_QUESTION, _ANSWER, _QUESTION]
        turns[1 if speaker_of(role) == "assistant" else 2] = _QUESTION | {"role": role}
        return self.role_header.findall(self.text(Chat(turns)))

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
def _template_of(model: Conventions) -> _Template:
    return _Template(model)


@dataclass(frozen=True)
class Rendered:
    template: _Template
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
        template = _template_of(model)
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
        if not (self.has_tools and mark) or _MARKER in mark or mark.strip()[:_START_OF_A_MARK] in self.text:
            return False
        return not any(
            template.has_tools(each["content"].encode()) for each in self.chat.messages if is_system(each)
        )

    def _readings(self) -> Iterator["Rendered"]:
        """Yields what the prompt may be a rendering of, with what explains most of it first."""
        chats = [self.chat.with_template_defaults(each) for each in self.template.modes]
        for is_whole in (True, False):
            own = replace(self, ends_in_generation_prompt=is_whole)
            for chat in chats:
                yield from (replace(own, chat=each, shows_system=True) for each in self._systems(chat))
            # Where the opening is not known, only the ending can show a mode.
            yield from (replace(own, chat=each) for each in [self.chat, *(chats if is_whole else ())])

    def _systems(self, chat: Chat) -> Iterator[Chat]:
        """Yields the chat with no system prompt and with the client's. A template may add to that turn."""
        rest = chat.messages[1:] if chat.messages and is_system(chat.messages[0]) else chat.messages
        opening = self.template.opening(structs.replace(chat, messages=[_SYSTEM]), self.has_tools)
        before, found, after = opening.partition(_MARKER)
        if found and after.strip() and (rest or self.has_tools):
            own = self.template.model.typed(self.text[len(before) :].partition(after)[0])
            for system in ([], [_SYSTEM | {"content": own}]):
                read = structs.replace(chat, messages=[*system, *(rest or [_QUESTION])])
                if (opening := self.template.opening(read, self.has_tools)) and self.text.startswith(opening):
                    yield read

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
        if closing and self.text.endswith(tuple(ending[:cut] for cut in range(len(closing), len(ending)))):
            return True
        # `read_chat` puts a question mark after a message that breaks off.
        last = self.chat.messages[-1]["content"].removesuffix("?").strip().encode()
        header = self.template.generation_prompt(self.chat).strip()[:_SHORTEST_MARK]
        is_unanswered = not (self.chat.add_generation_prompt or self.has_tools or header in last)
        return is_unanswered and bool(last) and self.text.rstrip().endswith(last)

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
        chat = template.model.read_chat(self.ids)
        opening = template.opening(structs.replace(self.chat, messages=[]), has_tools=True)
        if self.shows_system or chat is None or (opening and self.text.startswith(opening)):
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
        starts = _TOOL_START.finditer(self.text) if b"strict" in self.text else ()
        objects = (_keys_of_object(self.text, each.start()) for each in starts)
        return any(
            b"strict" in keys and (b"function" in keys or {b"name", b"parameters"} <= keys)
            for keys in objects
        )

    def lacks_inline_system(self, digest: str) -> bool:
        """Tells whether a system prompt is missing, where the template writes one into a user's turn."""
        if self.has_tools:
            return False
        probe = self.template.model.read_chat(self.template.ids(Chat([_SYSTEM, _QUESTION])))
        is_readable = probe is not None and _opens_a_question(hidden(_SYSTEM["content"]), probe)
        return is_readable and not _opens_a_question(digest, self.chat)

    def is_rendering_of(self, chat: Chat) -> bool:
        """Later turns may hold sampled IDs, or reasoning that the template drops, so they need not match."""
        template, asked = self.template, first_prompt(chat)
        if self.ends_in_generation_prompt and not self.text.endswith(template.generation_prompt(chat)):
            return False
        if self.has_tools:
            return not self.shows_system or self.text.startswith(template.opening(chat, has_tools=True))
        if self._starts_with(template.ids(chat)) or self._starts_with(first := template.ids(asked)):
            return True
        # A template may write less before an earlier answer or a prefill, such as no `<think>`.
        if self.ends_in_generation_prompt:
            later = template.ids(structs.replace(asked, messages=[*asked.messages, _ANSWER, _QUESTION]))
            return self._starts_with(first[: first_difference(first, later)])
        prefill = Chat([*asked.messages, _ANSWER], False, True, None, chat.template_kwargs, chat.date)
        before, found, _ = template.text(prefill).rpartition(_MARKER)
        shared = first[: first_difference(first, template.ids(prefill))]
        return bool(found) and self.text.startswith(before) and self._starts_with(shared)

    def _starts_with(self, ids: list[int]) -> bool:
        """The last token may have merged with the start of an answer that the client wrote."""
        is_alike = bool(ids) and self.ids[: len(ids) - 1] == ids[:-1]
        return is_alike and self.text.startswith(self.template.model.spelling.of(ids))


def misjoins_an_answer(model: Conventions, ids: list[int]) -> bool:
    """Between an answer and a question, a prompt lacks the template's one stop token and its white space."""
    text, stop = model.spelling.of(ids), model.stop_text.pattern
    header, mark = _template_of(model).exchange_marks
    # Cohere closes an answer with a token of its own, before the stop token.
    join = re.fullmatch(rb"(?s)\s*(%b|)(?:%b)(\s*)(.*)" % (model.added_text.pattern, stop), mark)
    if not (header and join):
        return False
    closing, space, opening = join.groups()
    if not opening:  # GLM stops on the token that opens a question. If that is lost, so is the question.
        return mark * 2 in text
    own = re.escape(closing) or b"(?!)"
    ending = re.compile(rb"(?:\s|%b|%b)*+" % (own, stop))
    for exchange in text.split(header)[1:-1]:
        answer, found, _ = exchange.rpartition(opening)
        answer = _THINK_TAG.split(answer)[-1]
        token = re.search(b"%b|%b" % (own, model.special_text.pattern), answer)
        rest = answer[token.start() :] if token else b""
        # Other tokens are a call, a turn or a quotation. DeepSeek opens an answer between two questions.
        is_plain = found and answer.strip() and ending.fullmatch(rest)
        if is_plain and model.stop_text.sub(b".", rest) != model.stop_text.sub(b".", closing) + b"." + space:
            return True
    return False


def misjoins_a_question(model: Conventions, ids: list[int]) -> bool:
    """An answer's header follows a question that lacks the template's closing token or its white space."""
    if not (marks := _template_of(model).question_marks):
        return False
    opening, token, space, header = marks
    for exchange in model.spelling.of(ids).split(opening)[1:]:
        question, found, _ = exchange.partition(header)
        # A question may quote the header, and another message may stand between it and the answer.
        is_ended = token + space + header in exchange or token in question.rstrip().removesuffix(token)
        if found and not is_ended:
            return True
    return False


def headless_turns(model: Conventions, ids: list[int]) -> Iterator[bool]:
    """Yields, for each turn that lacks a whole header, whether it follows an answer."""
    template = _template_of(model)
    if not (template.around_role and template.question_marks):
        return
    (before, after), (_, token, space, header) = template.around_role, template.question_marks
    start = before.removeprefix(end := token + space)
    if not header.startswith(start):  # Questions and answers end, or start, in different ways.
        return
    for earlier, turn in pairwise(model.spelling.of(ids).split(end)):
        is_whole = turn.startswith(start + b"user" + after if turn.startswith(start + b"user") else start)
        if turn.strip() and not is_whole and not model.stop_text.match(turn):
            yield earlier.startswith(header)


def repeats_the_header(model: Conventions, ids: list[int]) -> bool:
    """The answer that a prompt asks for is opened a second time."""
    if not (marks := _template_of(model).question_marks):
        return False
    opening, token, space, header = marks
    _, found, answer = model.spelling.of(ids).rpartition(token + space + header)
    is_last = found and not (token in answer or opening in answer or model.stop_text.search(answer))
    return bool(is_last) and header in answer


def spells_out_the_header(model: Conventions, ids: list[int]) -> bool:
    """A prompt ends in the template's text, but has the last special token as plain pieces."""
    template = _template_of(model)
    usual = template.usual_last_mark
    return bool(usual) and model.spelling.of(ids).endswith(usual) and template.last_mark(ids) != usual


def unusual_roles(model: Conventions, ids: list[int], trained: Iterable[str]) -> set[str]:
    """Returns the names in later turns' headers that the template writes for no usual or trained role."""
    template = _template_of(model)
    written = {name for role in ("user", "assistant", *trained) for name in template.headers_for(role)}
    return {
        each.decode() for each in template.role_header.findall(model.spelling.of(ids)) if each not in written
    }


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
