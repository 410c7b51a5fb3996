"""Parquet, JSONB and a logger that sorts keys lose the order in which a tool's schema was sent."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, Decode
from parity.cases.logged import LoggedPrompt
from parity.compare.verdicts import NotCompared
from parity.data.padding import StructObject

ORDER_LOST = NotCompared(
    "the log has lost the order of the keys in a request's tools, which may be all that differs. Log the "
    "request's body as text"
)
_OBJECT = re.compile(r'\{\s*"')


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _objects(each)


def hides_order(request: dict[str, Any]) -> bool:
    """JSONB sorts keys by their length first."""
    objects = list(_objects(request.get("tools") or request.get("functions")))
    return bool(objects) and (
        any(isinstance(each, StructObject) for each in objects)
        or all(list(each) == sorted(each) for each in objects)
        or all(list(each) == sorted(each, key=lambda key: (len(key.encode()), key)) for each in objects)
    )


def _comparable(value: Any) -> Any:
    """In a struct, a null `default` that was meant looks like one that was not."""
    if isinstance(value, dict):
        return {key: _comparable(each) for key, each in value.items() if (key, each) != ("default", None)}
    return list(map(_comparable, value)) if isinstance(value, list) else value


def as_printed(tools: list[dict[str, Any]], served_text: str) -> list[dict[str, Any]]:
    """Returns the tools with each schema in the order that the prompt shows, if it prints that as JSON."""
    printed, decoder = [], json.JSONDecoder()
    for start in _OBJECT.finditer(served_text):
        with suppress(ValueError, RecursionError):
            found = decoder.raw_decode(served_text, start.start())[0]
            printed.append((_comparable(found), found))

    def as_sent(tool: dict[str, Any]) -> dict[str, Any]:
        if isinstance(function := tool.get("function"), dict):
            schema = _comparable(function.get("parameters"))
            for at, (each, _) in enumerate(printed):
                if each == schema:
                    return tool | {"function": function | {"parameters": printed.pop(at)[1]}}
        return tool

    return list(map(as_sent, tools))


def may_differ_by_order(side: Side, prompt: LoggedPrompt, chat: object) -> bool:
    """Another order gives the same characters, and at most a token more or less for each object."""
    if not (prompt.hides_order and isinstance(chat, Chat) and (expected := side.ask(chat)).ids):
        return False
    if prompt.ids is not None:
        ours, served = (side.ask(Decode(each)).text or "" for each in (expected.ids, prompt.ids))
        return ours != served and sorted(ours) == sorted(served)
    calls = [each.get("tool_calls") for each in chat.messages]
    objects = sum(len(each) > 1 for each in _objects([chat.tools, calls]))
    is_near = prompt.count is not None and abs(prompt.count - len(expected.ids)) <= objects
    return is_near and side.ask(replace(chat, tools=None)).ids != expected.ids
