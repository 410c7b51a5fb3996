"""Makes chats from the words, keys and numbers that two chat templates hold."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

from jinja2 import meta, nodes

from .adapter import Json

MOST_MESSAGES, _MOST_CHARACTERS, _MOST_TOOLS = 2_100, 300_000, 300
_ROLES = ("system", "user", "assistant", "tool")
_OF_THE_REQUEST = {"messages", "conversation", "tools", "add_generation_prompt", "continue_final_message"}
_OF_THE_CALL = {"chat_template", "tokenize", "padding", "truncation", "max_length"}
_JINJA_GLOBALS = {"raise_exception", "strftime_now", "namespace", "range"}
_PORT = {"type": "string", "description": "A port"}
_SCHEMA = {"type": "object", "properties": {"to": _PORT}, "required": ["to"]}
_FUNCTION = {"name": "sail", "description": "Sets sail.", "parameters": _SCHEMA}
_TOOL = {"type": "function", "function": _FUNCTION}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "sail", "arguments": {"to": "Brest"}}}
_TEXTS = ("Text.", "", " ", " Text. ", "\nText.\n\n", "Two words. AND\nMORE", 'Größe <&> "雪"')
_MESSAGES: tuple[Json, ...] = (
    *({"role": role, "content": f"Of the {role}."} for role in (*_ROLES[:3], "developer")),
    {"role": "tool", "content": "Sailed.", "tool_call_id": _CALL["id"], "name": "sail"},
    *({"role": "assistant", "content": "", "tool_calls": [_CALL] * count} for count in (1, 2)),
    {"role": "assistant", "content": "Yes.", "reasoning_content": "Why not.", "thinking": "Why not."},
)
_SYSTEM, _USER, _ASSISTANT, _, _RESULT, _CALLING = _MESSAGES[:6]
_REASONED = _MESSAGES[-1]


def chat_of(messages: Sequence[Json], **options: Any) -> Json:
    defaults: Json = {"add_generation_prompt": True, "tools": None, "template_kwargs": {}}
    return {"messages": list(messages), **defaults, **options}


def _calling(name: str, arguments: Json, times: int = 1) -> Json:
    return {**_CALLING, "tool_calls": [{**_CALL, "function": {"name": name, "arguments": arguments}}] * times}


def _tool(**changes: Any) -> Json:
    return {**_TOOL, "function": {**_FUNCTION, **changes}}


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, this parts what two places share, so that a change to one leaves the other."""
    return json.loads(json.dumps(value))


def rich_chats() -> Iterator[Json]:
    """Yields tool exchanges with nested schemas and results of every type, which small steps seldom build."""
    port = {**_PORT, "enum": ["Brest"], "nullable": True, "default": "Brest"}
    lists = {name: {"type": "array", "items": items} for name, items in (("via", port), ("legs", _SCHEMA))}
    schema = {**_SCHEMA, "properties": {"to": port, "leg": _SCHEMA, "knots": {"type": "number"}, **lists}}
    route = {"to": "Brest", "via": ["Cork"], "leg": {"to": "Cork"}}
    calling = _calling("sail", {**route, "knots": 6.5, "now": True, "crew": None}, times=2)
    parts = [{"type": "text", "text": "Sailed."}, {"type": "image"}]
    for content in ("Sailed.", {"knots": 6}, parts, 6, None):
        results = [{**_RESULT, "content": content}] * 2
        for ending in ([], [_ASSISTANT], [calling, *results, _ASSISTANT, _USER]):
            yield chat_of([_USER, calling, *results, *ending], tools=[_tool(parameters=schema)])
    yield chat_of([_USER, calling])


def _objects(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(member)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) < 200


class ChatMaker:
    def __init__(self, environment: Any, sources: Sequence[str]) -> None:
        trees = [environment.parse(each) for each in sources]

        def found(kind: Any, within: Any = None) -> list[Any]:
            holders = [each for tree in trees for each in tree.find_all(within)] if within else trees
            return [each for holder in holders for each in holder.find_all(kind)]

        tested = found(nodes.Const, (nodes.Compare, nodes.Call, nodes.Filter, nodes.Test, nodes.Assign))
        self.words = sorted({each.value for each in tested if _is_word(each.value)}) or ["word"]
        self.numbers = sorted({each.value for each in found(nodes.Const) if type(each.value) is int})
        methods = {id(each.node) for each in found(nodes.Call)}
        keys = {each.attr for each in found(nodes.Getattr) if id(each) not in methods}
        keys |= {each.value for each in found(nodes.Const, (nodes.Getitem, nodes.Call, nodes.Compare))}
        self.keys = sorted(each for each in keys if _is_word(each) and each.isidentifier()) or ["name"]
        # Asking for the variables folds a tree's constants, so it is given a tree of its own.
        copies = (environment.parse(each) for each in sources)
        free = {name for tree in copies for name in meta.find_undeclared_variables(tree)}
        free -= _OF_THE_REQUEST | _OF_THE_CALL | _JINJA_GLOBALS
        self.variables = sorted(name for name in free if not name.endswith("_token"))
        self._random = random.Random(0)
        self._choose = self._random.choice

    def holding(self, word: str) -> Iterator[Json]:
        """Yields chats that have the word in each place where a template may look for one."""
        for text in (word, f"a {word} b", f"{word} b", f"a {word}", word.upper()):
            whole = [_SYSTEM, _USER, _CALLING, _RESULT, _ASSISTANT, _USER, _ASSISTANT]
            for at, message in enumerate(whole):
                changed = [*whole[:at], {**message, "content": text}, *whole[at + 1 :]]
                yield chat_of(changed[: at + 1], add_generation_prompt=message["role"] != "assistant")
                spoken = [each for each in changed if each["role"] != "tool" and "tool_calls" not in each]
                yield chat_of(spoken)
            yield chat_of([_USER, _calling(text, {text: text}), _RESULT], tools=[_TOOL])
            yield chat_of([_USER], tools=[_tool(name=text, description=text)])
        for name in self.variables:
            yield chat_of([_USER, _ASSISTANT, _USER], template_kwargs={name: word})

    def as_large_as(self, number: int) -> Iterator[Json]:
        """Yields chats that have about this many messages, characters, words, lines, tools or calls."""
        for size in range(max(number - 1, 1), number + 3):
            for opening in ([], [_SYSTEM]) if size <= MOST_MESSAGES else ():
                for count in (size - len(opening), 2 * size + 1):
                    turns = [{**(_USER, _ASSISTANT)[at % 2], "content": f"No. {at}"} for at in range(count)]
                    yield chat_of([*opening, *turns] or [_USER], add_generation_prompt=bool(count % 2))
            for separator in ("", " ", "\n") if size <= _MOST_CHARACTERS else ():
                text = separator.join("x" * size)
                plain = [_SYSTEM, _USER, _ASSISTANT, _USER, _CALLING, _RESULT]
                for length in (4, 6):
                    yield chat_of([{**each, "content": text} for each in plain[:length]])
                yield chat_of([{**_USER, "content": text}])
            if size <= _MOST_TOOLS:
                calling = {**_CALLING, "tool_calls": [_CALL] * size}
                yield chat_of([_USER, calling, *[_RESULT] * size], tools=[_TOOL] * size)

    def around_a_call(self) -> Iterator[Json]:
        """Yields a call with each key beside it, and with each variable naming it, on and off."""
        result = {"name": _FUNCTION["name"], "response": {"knots": 6}}
        yield from (chat_of([_USER, {**_CALLING, key: [result]}], tools=[_TOOL]) for key in self.keys)
        for name in self.variables:
            yield chat_of([_USER, _CALLING, _RESULT], template_kwargs={name: [_FUNCTION["name"]]})
            exchange = [_USER, {**_REASONED, **_CALLING}, _RESULT, _REASONED]
            yield from (chat_of(exchange, template_kwargs={name: each}) for each in (True, False))

    def varied(self, chat: Json) -> Json:
        copy: Json = _copy(chat)
        changes = [self._add_message, self._drop_message]
        changes += [self._reword] * 2 + [self._set_key] * 2 + [self._set_option]
        for _ in range(self._random.randint(1, 3)):
            self._choose(changes)(copy)
        return copy

    def pick(self, chats: Sequence[Json]) -> Json:
        """The later chats took the rarer ways, so they are picked more often."""
        return chats[max(self._random.randrange(len(chats)) for _ in range(2))]

    def _word(self) -> str:
        return str(self._choose(self.words))

    def _text(self) -> str:
        one, other = self._word(), self._word()
        worded = (f"{one}Text.", f"Text.{one}", f"{one}\nText.\n{other}\n\nMore.", f"{one}Text.{other}")
        return self._choose((self._choose(_TEXTS), one, *worded))

    def _value(self) -> Any:
        number, texts = self._choose(self.numbers or [1]), [self._text()]
        plain: list[Any] = [True, False, None, number, texts, [], {}, _SCHEMA, [_SCHEMA], [_TOOL]]
        return _copy(self._choose((self._word(), self._text(), self._choose(plain), self._choose(plain))))

    def _add_message(self, chat: Json) -> None:
        message, end = _copy(self._choose(_MESSAGES)), len(chat["messages"])
        chat["messages"].insert(self._choose((0, end, self._random.randint(0, end))), message)

    def _drop_message(self, chat: Json) -> None:
        if len(chat["messages"]) > 1:
            del chat["messages"][self._random.randrange(len(chat["messages"]))]

    def _reword(self, chat: Json) -> None:
        message = self._choose(chat["messages"])
        kind = self._choose(("text", "text", "image", "video", "audio", self._word()))
        parts = [{"type": kind, kind: self._text()}, {"type": "text", "text": self._text()}]
        if self._random.random() < 0.1:
            message["role"] = self._choose((*_ROLES, self._word()))
        else:
            message["content"] = self._choose((self._text(), self._text(), parts, parts[:1], parts[::-1]))

    def _set_key(self, chat: Json) -> None:
        holder = self._choose(list(_objects([chat["messages"], chat["tools"]])))
        key = self._choose((self._choose(self.keys), self._choose([*holder, "name"])))
        if key == "role":
            return
        if key in holder and self._random.random() < 0.3:
            del holder[key]
        else:
            holder[key] = self._value()

    def _set_option(self, chat: Json) -> None:
        option = self._choose(("add_generation_prompt", "tools", *["template_kwargs"] * 2))
        if option == "template_kwargs" and self.variables:
            chat[option][self._choose(self.variables)] = self._value()
        elif option == "tools":
            chat[option] = _copy(self._choose((None, [_TOOL], [_TOOL] * 2, [_FUNCTION])))
        else:
            chat["add_generation_prompt"] = not chat["add_generation_prompt"]
