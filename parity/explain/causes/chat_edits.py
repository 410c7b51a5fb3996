"""The changes to a chat that `reshapings` names."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from parity.backends.worker.wire_form import wire_messages, wrapped
from parity.cases import Chat

Json = dict[str, Any]
_Change = Callable[[Json, Json], tuple[Json, Json]]
"""Takes a tool or a call, and its function. Returns both as they become."""

TOOL_KEYS = ("type", "function")
FUNCTION_KEYS = ("name", "description", "parameters")
MESSAGE_KEYS = ("role", "content", "tool_calls", "tool_call_id")
_NO_PARAMETERS = {"type": "object", "properties": {}}
REASONING_KEYS = ("reasoning", "reasoning_content")


def in_order(members: Json, order: Sequence[str]) -> Json:
    """Puts the named keys first, in this order."""
    return {key: members[key] for key in order if key in members} | members


def in_messages(change: Callable[[Json], Json], chat: Chat) -> Chat:
    return replace(chat, messages=list(map(change, chat.messages)))


def _each_call(change: Callable[[Any], Any], message: Json) -> Json:
    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(change, calls))} if isinstance(calls, list) else message


def _with_function(change: _Change, holder: Any) -> Any:
    if not (isinstance(holder, dict) and isinstance(holder.get("function"), dict)):
        return holder
    outer, function = change(holder, holder["function"])
    return outer | {"function": function}


def in_tools(change: _Change, chat: Chat) -> Chat:
    return replace(chat, tools=chat.tools and [_with_function(change, tool) for tool in chat.tools])


def in_calls(change: _Change, chat: Chat) -> Chat:
    return in_messages(partial(_each_call, partial(_with_function, change)), chat)


def without(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key not in keys}


def only(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key in keys}


def tool_of_the_api(tool: Json, function: Json) -> tuple[Json, Json]:
    options = ("strict", "defer_loading")
    return only(tool, *TOOL_KEYS, *options), only(function, *FUNCTION_KEYS, *options)


def call_of_the_api(call: Json, function: Json) -> tuple[Json, Json]:
    return only(call, "id", *TOOL_KEYS), only(function, "name", "arguments")


def message_of_the_api(message: Json) -> Json:
    return only(message, *MESSAGE_KEYS, *REASONING_KEYS, "thinking", "name", "task")


def without_arguments(chat: Chat) -> Chat:
    return replace(chat, template_kwargs={})


def without_strict(tool: Json, function: Json) -> tuple[Json, Json]:
    return without(tool, "strict"), without(function, "strict")


def in_envelopes(chat: Chat) -> Chat:
    chat = replace(chat, tools=chat.tools and list(map(wrapped, chat.tools)))
    chat = in_messages(partial(_each_call, wrapped), chat)
    return in_tools(
        lambda tool, function: (tool if "type" in tool else {"type": "function"} | tool, function), chat
    )


def with_nulls(tool: Json, function: Json) -> tuple[Json, Json]:
    """Puts each null right after the key that precedes it in the API's order."""
    items = list(function.items())
    for before, key in pairwise(FUNCTION_KEYS):
        keys = [each for each, _ in items]
        if key not in keys and before in keys:
            items.insert(keys.index(before) + 1, (key, None))
    return tool, dict(items)


def nulls_last(tool: Json, function: Json) -> tuple[Json, Json]:
    missing = [key for key in FUNCTION_KEYS if function.get(key) is None]
    return tool, without(function, *missing) | dict.fromkeys(missing)


def empty_description_last(tool: Json, function: Json) -> tuple[Json, Json]:
    """A null counts as no description, as it does in a request."""
    if function.get("description") is not None:
        return tool, function
    return tool, without(function, "description") | {"description": ""}


def described_tools(chat: Chat, parameters: Json | None = None) -> Chat:
    """Returns the chat with a value wherever the server would put a null into a tool."""
    filler = {"description": "", "parameters": _NO_PARAMETERS if parameters is None else parameters}

    def described(tool: Json, function: Json) -> tuple[Json, Json]:
        completed = with_nulls(tool, function)[1].items()
        return tool, {key: filler.get(key) if value is None else value for key, value in completed}

    return in_tools(described, chat)


def strict_last(tool: Json, function: Json) -> tuple[Json, Json]:
    strict = {} if function.get("strict") is None else {"strict": function["strict"]}
    return without(tool, "strict"), without(function, "strict") | strict


def tool_in_order(tool: Json, function: Json) -> tuple[Json, Json]:
    """Leaves `strict` where it stands, since that has a reshaping of its own."""
    items = list(in_order(without(function, "strict"), FUNCTION_KEYS).items())
    if "strict" in function:
        items.insert(list(function).index("strict"), ("strict", function["strict"]))
    return in_order(tool, TOOL_KEYS), dict(items)


def parsed_arguments(call: Json, function: Json) -> tuple[Json, Json]:
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return call, function | {"arguments": arguments if isinstance(arguments, dict) else {}}


def with_call_ids(chat: Chat) -> Chat:
    def completed(message: Json, sent: Json) -> Json:
        if isinstance(calls := message.get("tool_calls"), list):
            pairs = zip(calls, sent["tool_calls"], strict=True)
            calls = [
                each | only(wire, "id", "type") if isinstance(each, dict) else each for each, wire in pairs
            ]
            return message | {"tool_calls": calls}
        return message | only(sent, "tool_call_id")

    return replace(chat, messages=list(map(completed, chat.messages, wire_messages(chat.messages))))


def result_as_text(message: Json) -> Json:
    return message | only(wire_messages([message])[0], "content")


def _texts_of_parts(content: Any) -> list[str] | None:
    if not isinstance(content, list):
        return None
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    return [str(text) for text in texts] if all(isinstance(text, str) for text in texts) else None


def joined(message: Json, separator: str = "\n") -> Json:
    texts = _texts_of_parts(message.get("content"))
    return message if texts is None else message | {"content": separator.join(filter(None, texts))}


def as_parts(message: Json) -> Json:
    content = message.get("content")
    if message.get("role") == "tool":
        texts = _texts_of_parts(content)
        return message if texts is None else message | {"content": "\n".join(texts)}
    if content is None or isinstance(content, str):
        return message | {"content": [] if content is None else [{"type": "text", "text": content}]}
    return message


def without_nulls(message: Json) -> Json:
    kept = {key: value for key, value in message.items() if key == "content" or value not in (None, [])}
    return kept | {"content": ""} if message.get("content") is None else kept


def with_both_names(message: Json) -> Json:
    reasoning = next((message[key] for key in REASONING_KEYS if message.get(key) is not None), None)
    kept = without(message, "thinking", *REASONING_KEYS)
    if reasoning is None or message.get("role") != "assistant":
        return kept
    return kept | dict.fromkeys(REASONING_KEYS, reasoning)


def reasoning_in_content(message: Json) -> Json:
    reasoning = next(filter(None, map(message.get, REASONING_KEYS)), None)
    if reasoning is None or isinstance(message.get("content"), list):
        return message
    content = f"<think>{reasoning}</think>{message.get('content') or ''}"
    return without(message, *REASONING_KEYS) | {"content": content}


def without_system(chat: Chat) -> Chat:
    others = [each for each in chat.messages if each.get("role") not in ("developer", "system")]
    return replace(chat, messages=others or chat.messages)


def developer_as_system(chat: Chat) -> Chat:
    if all(message.get("role") != "developer" for message in chat.messages):
        return chat
    instructions = [each for each in chat.messages if each.get("role") in ("developer", "system")]
    system = instructions[0] | {"role": "system"}
    if instructions != chat.messages[:1]:
        texts = (joined(each).get("content") for each in instructions)
        system = {"role": "system", "content": "\n\n".join(map(str, filter(None, texts)))}
    return replace(chat, messages=[system, *(each for each in chat.messages if each not in instructions)])
