"""Reads conversations. OpenAI messages stay as they were written, and ShareGPT turns are converted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.data.chunks import BadRecordError, Chunk
from parity.data.fields import FieldValues, completion_key, field_chunks, prompt_with_completion
from parity.data.images import COLUMNS, in_bounded_chunks, with_images
from parity.data.json_records import TOO_DEEP, looks_like_turns, parse_value
from parity.data.options import ARROW_FORMATS, ReadOptions
from parity.data.padding import without_padding
from parity.data.sources import Source
from parity.storage import nested_too_deep

CHAT_SETTINGS = ("tools", "functions", "chat_template_kwargs", "system", *COLUMNS)
# `apply_chat_template` takes these for itself, so a template never gets them as variables.
_ARGUMENTS = (
    *("conversation", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize"),
    *("padding", "truncation", "max_length", "tokenizer_kwargs"),
    *("return_tensors", "return_dict", "return_assistant_tokens_mask"),
)
_USUAL_FIELDS = ("messages", "conversations", "conversation", "chat")
SHAREGPT_ROLES = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function_response", "function-response"), "tool"),
}


class Conversation(msgspec.Struct, frozen=True):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    """The variables that the chat template is given beside the messages, such as `enable_thinking`."""
    prompt_length: int | None = None
    """How many of the messages are the prompt, where the row has a prompt and a completion."""
    with_nulls: dict[str, Any] = {}
    """Those of the first three fields that Parquet or Arrow pads with nulls, as `datasets` gives them."""


def chat_chunks(
    source: Source, file_format: str, options: ReadOptions, size: int
) -> Iterator[Chunk[list[Conversation]]]:
    for chunk, field in field_chunks(source, file_format, options, size, _likely_fields, CHAT_SETTINGS):
        convert = partial(_as_trained, source, field, options, file_format in ARROW_FORMATS)
        yield from in_bounded_chunks(chunk, convert, source)


def _as_trained(
    source: Source, field: str | None, options: ReadOptions, is_columnar: bool, record: Any
) -> Conversation:
    """Puts a completion after its prompt, and keeps the nulls that a trainer's template would be handed."""
    if not isinstance(record, dict):
        return _conversation(source, record, {}, is_columnar)
    if "role" in record and field == "content":
        raise BadRecordError(
            'one message, not a conversation; list the messages under a key: {"messages": [...]}'
        )
    if field not in record:
        raise BadRecordError("the record lacks the field that holds the messages")
    turns, settings = record[field], _settings(source, record)
    key, completion = completion_key(field, options, record), []
    if key is not None and looks_like_turns(record[key]):
        prompt, completion = (_unpacked(record[name], is_columnar=False) for name in (field, key))
        if not (isinstance(prompt, list) and prompt and isinstance(completion, list)):
            raise BadRecordError("the prompt and the completion are not both lists of messages")
        turns = prompt + completion
    elif key is not None:
        source.note_unread([key])
    read = _conversation(source, turns, settings, is_columnar)
    if completion:
        read = replace(read, prompt_length=len(read.messages) - len(completion))
    if not is_columnar:
        return read
    stored = {
        "messages": turns,
        "tools": settings.get("tools"),
        "template_kwargs": settings.get("chat_template_kwargs"),
    }
    # What was converted, as ShareGPT is, or stands as JSON in a cell, reaches the template with no padding.
    padded = {
        name: value
        for name, value in stored.items()
        if value != without_padding(value) == getattr(read, name)
    }
    return replace(read, with_nulls=padded)


def conversation_beside(source: Source, turns: Any, record: dict[str, Any]) -> Conversation:
    """Reads turns with the settings that stand beside them, as a client would send them: with no nulls."""
    return _conversation(source, turns, _settings(source, record), is_columnar=True, keeps_pixels=False)


def _likely_fields(fields: FieldValues) -> list[str]:
    if usual := [name for name in fields if name.strip().lower() in _USUAL_FIELDS]:
        return usual
    if prompt := prompt_with_completion(fields, looks_like_turns):
        return prompt
    if {"role", "content"} <= fields.keys():
        # The records are loose messages, and each will be reported as one.
        return ["content"]
    return [name for name, values in fields.items() if any(map(looks_like_turns, values))]


def _conversation(
    source: Source, turns: Any, settings: dict[str, Any], is_columnar: bool, keeps_pixels: bool = True
) -> Conversation:
    if nested_too_deep([turns, *settings.values()]):
        raise BadRecordError(TOO_DEEP)
    turns = _unpacked(turns, is_columnar)
    tools, functions, variables = (_unpacked(settings.get(name), is_columnar) for name in CHAT_SETTINGS[:3])
    if not isinstance(turns, list) or not turns:
        raise BadRecordError("no list of messages")
    if not isinstance(variables, dict | None):
        raise BadRecordError("`chat_template_kwargs` is not an object")
    tools, variables = _without_arguments(source, tools, variables or {})
    for name, value in (("tools", tools), ("functions", functions)):
        if value is not None and not (
            isinstance(value, list) and all(isinstance(each, dict) for each in value)
        ):
            raise BadRecordError(f"`{name}` is not a list of objects")
    if functions:
        tools = with_functions(tools or [], functions)
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    source.note_unread(
        key for turn in turns if "role" not in turn for key in turn if key not in ("from", "value")
    )
    if system := settings.get("system"):
        if isinstance(system, str) and "role" not in turns[0] and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        elif messages[0] != {"role": "system", "content": system}:
            source.note("the key `system` beside the messages was not checked. Make it the first message.")
    media = {name: _listed(settings[name]) for name in COLUMNS if name in settings}
    return Conversation(with_images(messages, media, source, keeps_pixels), tools, variables)


def _listed(cell: Any) -> Any:
    return _unpacked(cell, is_columnar=False) if isinstance(cell, str) and cell.startswith("[") else cell


def _without_arguments(source: Source, tools: Any, variables: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns a row's tools and its template's variables. Tools among those count if it has no others."""
    tools = tools or variables.get("tools") or tools
    unused = [name for name in _ARGUMENTS if variables.get(name) is not None]
    if variables.get("tools") not in (None, tools):
        unused.append("tools")
    for name in unused:
        source.note(f"`{name}` in `chat_template_kwargs` was not used, since it is not a template variable.")
    return tools, {name: value for name, value in variables.items() if name not in (*_ARGUMENTS, "tools")}


def _settings(source: Source, record: dict[str, Any]) -> dict[str, Any]:
    """Picks the settings beside the messages, in any letter case. Of two spellings, the usual one is read."""
    settings: dict[str, Any] = {}
    for key, value in record.items():
        if (name := key.strip().lower()) in CHAT_SETTINGS and value not in (None, ""):
            if key != name and (name in settings or record.get(name) not in (None, "")):
                source.note_unread([key])
            else:
                settings[name] = value
    return settings


def _unpacked(value: Any, is_columnar: bool) -> Any:
    if not isinstance(value, str):
        return without_padding(value) if is_columnar else value
    # In a cell, a list or an object can only stand as JSON.
    value = parse_value(value) if value else None
    if nested_too_deep(value):
        raise BadRecordError(TOO_DEEP)
    return value


def _message(turn: Any, number: int) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise BadRecordError(f"message {number} is not an object")
    if "role" not in turn and "from" in turn:
        return _from_sharegpt(turn, number)
    if not isinstance(turn.get("role"), str):
        raise BadRecordError(f"message {number} has no `role`")
    content = turn.get("content")
    if content is None and turn["role"] == "assistant" and turn.keys() - {"role", "content"}:
        return turn
    if not isinstance(content, str | list):
        raise BadRecordError(f"the `content` of message {number} is neither a text nor a list of parts")
    return turn


def _from_sharegpt(turn: dict[str, Any], number: int) -> dict[str, Any]:
    speaker, value = str(turn["from"]).lower(), turn.get("value")
    if not isinstance(value, str):
        raise BadRecordError(f"the `value` of message {number} is not a text")
    if speaker == "function_call":
        parsed = _unpacked(value, is_columnar=False)
        calls = parsed if isinstance(parsed, list) else [parsed]
        if not all(isinstance(call, dict) and "name" in call for call in calls):
            raise BadRecordError(f"the function call in message {number} has no `name`")
        tool_calls = [{"type": "function", "function": call} for call in calls]
        return {"role": "assistant", "content": "", "tool_calls": tool_calls}
    if speaker not in SHAREGPT_ROLES:
        raise BadRecordError(f"message {number} is from an unknown speaker; use system, human, gpt or tool")
    return {"role": SHAREGPT_ROLES[speaker], "content": value}


def with_functions(tools: list[Any], functions: list[dict[str, Any]]) -> list[Any]:
    """Adds to the tools those that stand under the API's older key, `functions`."""
    wrapped = (each if "function" in each else {"type": "function", "function": each} for each in functions)
    return [*tools, *(tool for tool in wrapped if tool not in tools)]
