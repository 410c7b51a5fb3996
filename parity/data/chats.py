"""Conversations: OpenAI messages as they were written, and ShareGPT turns converted to them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from parity.data.chunks import Chunk, Unusable, convert_each
from parity.data.fields import Examples, record_chunks
from parity.data.json_values import TOO_DEEP, looks_like_turns, parse_value
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.storage import nested_too_deep

_USUAL_FIELDS = ("messages", "conversations", "conversation", "chat")
_SHAREGPT_ROLES = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function_response", "function-response"), "tool"),
}


class Conversation(msgspec.Struct, frozen=True):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None


def chat_chunks(
    source: Source, named: str, options: ReadOptions, size: int
) -> Iterator[Chunk[list[Conversation]]]:
    is_columnar = named in ("parquet", "arrow")
    for chunk, field in record_chunks(source, named, options, size, _likely_fields, for_chats=True):
        yield convert_each(chunk, partial(_conversation, source, field, is_columnar))


def _likely_fields(examples: Examples) -> list[str]:
    if usual := [name for name in examples if name.strip().lower() in _USUAL_FIELDS]:
        return usual
    if {"role", "content"} <= examples.keys():
        # Loose messages: each is reported as such.
        return ["content"]
    return [name for name, values in examples.items() if any(map(looks_like_turns, values))]


def _conversation(source: Source, field: str | None, is_columnar: bool, record: Any) -> Conversation:
    if nested_too_deep(record):
        raise Unusable(TOO_DEEP)
    if not isinstance(record, dict):
        turns, record = record, {}
    elif "role" in record and field == "content":
        raise Unusable('one message, not a conversation; list the messages under a key: {"messages": [...]}')
    elif field not in record:
        raise Unusable("the record lacks the field that holds the messages")
    else:
        turns = record[field]
    turns, tools = _unpacked(turns, is_columnar), _unpacked(record.get("tools"), is_columnar)
    if not isinstance(turns, list) or not turns:
        raise Unusable("no list of messages")
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise Unusable("`tools` is not a list of objects")
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    system = record.get("system")
    if system and isinstance(system, str) and messages[0]["role"] != "system":
        if "role" in turns[0]:
            source.note("the key `system` beside OpenAI messages is not read. Make it the first message.")
        else:
            messages.insert(0, {"role": "system", "content": system})
    return Conversation(messages, tools)


def _unpacked(value: Any, is_columnar: bool) -> Any:
    if not isinstance(value, str):
        return _without_padding(value) if is_columnar else value
    # A cell, in which a list can only stand as JSON.
    value = parse_value(value) if value else None
    if nested_too_deep(value):
        raise Unusable(TOO_DEEP)
    return value


def _without_padding(value: Any) -> Any:
    """A columnar file gives every object the keys of all the others, as nulls."""
    if isinstance(value, dict):
        is_message = value.get("role") is not None
        return {
            key: _without_padding(item)
            for key, item in value.items()
            if item is not None or (is_message and key == "content")
        }
    if isinstance(value, list):
        return [_without_padding(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise Unusable(f"a value of type {type(value).__name__}, which a chat request cannot hold")


def _message(turn: Any, number: int) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise Unusable(f"message {number} is not an object")
    if "role" not in turn and "from" in turn:
        return _from_sharegpt(turn, number)
    if not isinstance(turn.get("role"), str):
        raise Unusable(f"message {number} has no `role`")
    content = turn.get("content")
    if content is None and turn["role"] == "assistant" and turn.keys() - {"role", "content"}:
        return turn
    if not isinstance(content, str | list):
        raise Unusable(f"the `content` of message {number} is neither a text nor a list of parts")
    return turn


def _from_sharegpt(turn: dict[str, Any], number: int) -> dict[str, Any]:
    speaker, value = str(turn["from"]).lower(), turn.get("value")
    if not isinstance(value, str):
        raise Unusable(f"the `value` of message {number} is not a text")
    if speaker == "function_call":
        parsed = _unpacked(value, is_columnar=False)
        calls = parsed if isinstance(parsed, list) else [parsed]
        if not all(isinstance(call, dict) and "name" in call for call in calls):
            raise Unusable(f"the function call in message {number} has no `name`")
        tool_calls = [{"type": "function", "function": call} for call in calls]
        return {"role": "assistant", "content": "", "tool_calls": tool_calls}
    if speaker not in _SHAREGPT_ROLES:
        raise Unusable(f"message {number} is from an unknown speaker; use system, human, gpt or tool")
    return {"role": _SHAREGPT_ROLES[speaker], "content": value}
