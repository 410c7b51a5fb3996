"""Reads the tools and the system prompt back from a trained row that has no messages beside it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from parity.cases import Chat
from parity.inputs.trained.conventions import Conventions

_MARKER = "zq0jx"
_TOOL = re.compile(
    r"""\{\s*(["'])(type|function|name|description|parameters|strict)\1\s*:\s*(["'{]|[tT]rue|[fF]alse)"""
)
_STRING_OR_BRACE = re.compile(r"""["](?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[{}]""")
_GAP = re.compile(r"[\s,]*")


def _as_python_prints_it(text: str, start: int) -> tuple[dict[str, Any], int]:
    depth = 0
    for each in _STRING_OR_BRACE.finditer(text, start):
        if not (depth := depth + (each[0] == "{") - (each[0] == "}")):
            return json.loads(json.dumps(ast.literal_eval(text[start : each.end()]))), each.end()
    raise ValueError


def _tools_in(text: str) -> list[dict[str, Any]]:
    """Returns the first run of objects that open as tools do, written as JSON or as Python prints them."""
    tools, found = [], _TOOL.search(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        while found:
            read = json.JSONDecoder().raw_decode if found[1] == '"' else _as_python_prints_it
            tool, end = read(text, found.start())
            tools.append(tool)
            found = (gap := _GAP.match(text, end)) and _TOOL.match(text, gap.end())
    return tools


def with_its_tools(model: Conventions, chat: Chat, spelled: bytes) -> Chat | None:
    """Returns None unless the template, given those tools, writes all that precedes the first question."""
    text, side = model.typed(spelled, True), model.inspected.side
    if not (model.chat and "system" in model.chat.following and (tools := _tools_in(text))):
        return None
    system, question = ({"role": role, "content": _MARKER} for role in ("system", "user"))
    rest = chat.messages[chat.messages[0]["role"] == "system" :]

    def marks(*messages: dict[str, str]) -> list[str]:
        probe = replace(chat, messages=list(messages), tools=tools)
        ids = side.ask(probe).ids if side.can(probe) else None
        return model.typed(model.spelling.of(ids or []), True).split(_MARKER)[:-1]

    if (opening := marks(question)) and text.startswith(opening[0]):
        return replace(chat, messages=rest, tools=tools)
    if len(around := marks(system, question)) == 2 and text.startswith(around[0]):
        own, found, _ = text.removeprefix(around[0]).partition(around[1])
        if found and not model.special_text.search(own.encode()):
            return replace(chat, messages=[system | {"content": own}, *rest], tools=tools)
    return None
