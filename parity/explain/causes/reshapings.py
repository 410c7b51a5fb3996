"""What vLLM's request layer may do to a chat before the template sees it, one change at a time.

These are hypotheses, and answer no case. One is named as a cause only where the reference, given the chat
with that change, gives the server's very IDs.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from parity.backends.worker.wire_form import wire_messages, wrapped
from parity.cases import Chat
from parity.causes import Cause
from parity.explain.diagnosis import Diagnosis

Json = dict[str, Any]

_TOOL_KEYS = ("type", "function")
_FUNCTION_KEYS = ("name", "description", "parameters")
_MESSAGE_KEYS = ("role", "content", "tool_calls", "tool_call_id")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_REASONING_KEYS = ("reasoning", "reasoning_content")


@dataclass(frozen=True)
class Reshaping:
    key: str
    summary: str
    change: str
    """The change in words that can follow "with"."""
    fix: str
    apply: Callable[[Chat], Chat]
    choice: str | None = None
    """A server makes at most one of the reshapings that share this name."""
    comes_last: bool = False
    """The server makes it after its others, so a request that has it already would be served otherwise."""

    def diagnosis(self, proof: str, by_design: bool) -> Diagnosis:
        return Diagnosis(
            Cause.TEMPLATE_RENDERER, self.summary, "request", proof, self.key, self.fix, by_design=by_design
        )


def _in_order(members: Json, order: Sequence[str]) -> Json:
    """Puts the named keys first, in this order."""
    return {key: members[key] for key in order if key in members} | members


def _tools(change: Callable[[Json, Json], tuple[Json, Json]], chat: Chat) -> Chat:
    """Applies a change to each tool and its function."""

    def changed(tool: Json) -> Json:
        if not isinstance(tool.get("function"), dict):
            return tool
        outer, function = change(tool, tool["function"])
        return outer | {"function": function}

    return replace(chat, tools=chat.tools and list(map(changed, chat.tools)))


def _messages(change: Callable[[Json], Json], chat: Chat) -> Chat:
    return replace(chat, messages=list(map(change, chat.messages)))


def _calls(change: Callable[[Json, Json], tuple[Json, Json]], chat: Chat) -> Chat:
    """Applies a change to each tool call and its function."""

    def changed(call: Any) -> Any:
        if not (isinstance(call, dict) and isinstance(call.get("function"), dict)):
            return call
        outer, function = change(call, call["function"])
        return outer | {"function": function}

    def in_message(message: Json) -> Json:
        calls = message.get("tool_calls")
        return message | {"tool_calls": list(map(changed, calls))} if isinstance(calls, list) else message

    return _messages(in_message, chat)


def _without(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key not in keys}


def _only(members: Json, *keys: str) -> Json:
    return {key: value for key, value in members.items() if key in keys}


def _in_envelopes(chat: Chat) -> Chat:
    def in_message(message: Json) -> Json:
        calls = message.get("tool_calls")
        return message | {"tool_calls": list(map(wrapped, calls))} if isinstance(calls, list) else message

    chat = _messages(in_message, replace(chat, tools=chat.tools and list(map(wrapped, chat.tools))))
    return _tools(
        lambda tool, function: (tool if "type" in tool else {"type": "function"} | tool, function), chat
    )


def _with_nulls(tool: Json, function: Json) -> tuple[Json, Json]:
    """Puts each null right after the key that precedes it in the API's order."""
    items = list(function.items())
    for before, key in pairwise(_FUNCTION_KEYS):
        keys = [each for each, _ in items]
        if key not in keys and before in keys:
            items.insert(keys.index(before) + 1, (key, None))
    return tool, dict(items)


def described_tools(chat: Chat, parameters: Json | None = None) -> Chat:
    """Returns the chat with a value wherever the server would put a null into a tool."""
    filler = {"description": "", "parameters": _NO_PARAMETERS if parameters is None else parameters}

    def described(tool: Json, function: Json) -> tuple[Json, Json]:
        completed = _with_nulls(tool, function)[1].items()
        return tool, {key: filler.get(key) if value is None else value for key, value in completed}

    return _tools(described, chat)


def _strict_last(tool: Json, function: Json) -> tuple[Json, Json]:
    strict = {} if function.get("strict") is None else {"strict": function["strict"]}
    return _without(tool, "strict"), _without(function, "strict") | strict


def _tool_in_order(tool: Json, function: Json) -> tuple[Json, Json]:
    """Leaves `strict` where it stands, since that has a reshaping of its own."""
    items = list(_in_order(_without(function, "strict"), _FUNCTION_KEYS).items())
    if "strict" in function:
        items.insert(list(function).index("strict"), ("strict", function["strict"]))
    return _in_order(tool, _TOOL_KEYS), dict(items)


def _parsed_arguments(call: Json, function: Json) -> tuple[Json, Json]:
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return call, function | {"arguments": arguments if isinstance(arguments, dict) else {}}


def _with_call_ids(chat: Chat) -> Chat:
    def completed(message: Json, sent: Json) -> Json:
        if isinstance(calls := message.get("tool_calls"), list):
            pairs = zip(calls, sent["tool_calls"], strict=True)
            calls = [
                each | _only(wire, "id", "type") if isinstance(each, dict) else each for each, wire in pairs
            ]
            return message | {"tool_calls": calls}
        return message | _only(sent, "tool_call_id")

    return replace(chat, messages=list(map(completed, chat.messages, wire_messages(chat.messages))))


def _result_as_text(message: Json) -> Json:
    return message | _only(wire_messages([message])[0], "content")


def _texts_of_parts(content: Any) -> list[str] | None:
    if not isinstance(content, list):
        return None
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    return [str(text) for text in texts] if all(isinstance(text, str) for text in texts) else None


def _joined(message: Json) -> Json:
    texts = _texts_of_parts(message.get("content"))
    return message if texts is None else message | {"content": "\n".join(filter(None, texts))}


def _as_parts(message: Json) -> Json:
    content = message.get("content")
    if message.get("role") == "tool":
        texts = _texts_of_parts(content)
        return message if texts is None else message | {"content": "\n".join(texts)}
    if content is None or isinstance(content, str):
        return message | {"content": [] if content is None else [{"type": "text", "text": content}]}
    return message


def _without_nulls(message: Json) -> Json:
    kept = {key: value for key, value in message.items() if key == "content" or value not in (None, [])}
    return kept | {"content": ""} if message.get("content") is None else kept


def _with_both_names(message: Json) -> Json:
    reasoning = next((message[key] for key in _REASONING_KEYS if message.get(key) is not None), None)
    kept = _without(message, "thinking", *_REASONING_KEYS)
    if reasoning is None or message.get("role") != "assistant":
        return kept
    return kept | dict.fromkeys(_REASONING_KEYS, reasoning)


def _reasoning_in_content(message: Json) -> Json:
    reasoning = next(filter(None, map(message.get, _REASONING_KEYS)), None)
    if reasoning is None or isinstance(message.get("content"), list):
        return message
    content = f"<think>{reasoning}</think>{message.get('content') or ''}"
    return _without(message, *_REASONING_KEYS) | {"content": content}


def _developer_as_system(chat: Chat) -> Chat:
    if all(message.get("role") != "developer" for message in chat.messages):
        return chat
    instructions = [each for each in chat.messages if each.get("role") in ("developer", "system")]
    system = instructions[0] | {"role": "system"}
    if instructions != chat.messages[:1]:
        texts = (_joined(each).get("content") for each in instructions)
        system = {"role": "system", "content": "\n\n".join(map(str, filter(None, texts)))}
    return replace(chat, messages=[system, *(each for each in chat.messages if each not in instructions)])


def _call_order(outer: Sequence[str], inner: Sequence[str]) -> Reshaping:
    return Reshaping(
        "call-key-order",
        f"{{server}} reorders a tool call's keys, and writes `{inner[0]}` before `{inner[1]}`",
        "each call's keys in the server's order",
        f"In the training data, write each call's keys in the order {', '.join(outer)}, and its function's "
        f"in the order {', '.join(inner)}. Or have the template print them one by one.",
        partial(_calls, lambda call, function: (_in_order(call, outer), _in_order(function, inner))),
        "call order",
    )


ADDED_NULL = Reshaping(
    "tool-added-null",
    "{server} gives a tool that has no `description` or no `parameters` that key, as null",
    "those nulls added",
    "Give every tool a `description` and `parameters`, in training and in requests.",
    partial(_tools, _with_nulls),
)
PARSED_ARGUMENTS = Reshaping(
    "arguments",
    "{server} parses a tool call's arguments, and transformers hands the template their text",
    "the arguments as an object",
    "Parse tool calls' arguments before you apply the template in training.",
    partial(_calls, _parsed_arguments),
)
JOINED_PARTS = Reshaping(
    "parts",
    "{server} joins content parts into one string, and transformers hands the list to the template",
    "the content as a string",
    "Train on content as strings.",
    partial(_messages, _joined),
    "content format",
)
CONTENT_FORMAT = Reshaping(
    "content-format",
    "vLLM uses the `openai` content format, which hands the template each string as a list of parts",
    "each content as a list of parts",
    "Serve with --chat-template-content-format string.",
    partial(_messages, _as_parts),
    "content format",
)
ONLY_PARTS = Reshaping(
    "only-parts",
    "the template reads only lists of parts, which vLLM's `openai` content format makes of strings",
    CONTENT_FORMAT.change,
    'In the training data, write each content as [{"type": "text", "text": …}].',
    CONTENT_FORMAT.apply,
)
STRICT_DROPPED = Reshaping(
    "tool-strict-dropped",
    "{server} drops a tool's `strict`",
    "`strict` left out",
    "Leave `strict` out of your tools, in training and in requests.",
    partial(_tools, lambda tool, function: (_without(tool, "strict"), _without(function, "strict"))),
)

RESHAPINGS = (
    Reshaping(
        "tool-envelope",
        'a request holds each tool and call as {"type": "function", "function": …}, and training did not',
        "that envelope",
        'In the training data, write each tool and call as {"type": "function", "function": {…}}.',
        _in_envelopes,
    ),
    Reshaping(
        "tool-dropped-key",
        "{server} drops a tool's keys that the API does not have, such as the `return` of get_json_schema",
        "those keys left out",
        "In the training data, give a tool's function only `name`, `description` and `parameters`.",
        partial(
            _tools,
            lambda tool, function: (
                _only(tool, *_TOOL_KEYS, "strict", "defer_loading"),
                _only(function, *_FUNCTION_KEYS, "strict", "defer_loading"),
            ),
        ),
    ),
    ADDED_NULL,
    Reshaping(
        "tool-strict",
        "{server} keeps a tool's `strict` in the prompt as the function's last key, and drops any other",
        "`strict` as the server has it",
        "Leave `strict` out, in training and in requests. Or write it last in the function, in both.",
        partial(_tools, _strict_last),
    ),
    Reshaping(
        "tool-key-order",
        "{server} reorders a tool's keys",
        "each tool's keys in the server's order",
        "In the training data, write each tool's keys in the order type, function, and its function's in "
        "the order name, description, parameters.",
        partial(_tools, _tool_in_order),
    ),
    PARSED_ARGUMENTS,
    Reshaping(
        "call-id",
        "a request gives each tool call an `id` and a `type`, and training did not",
        "those keys added",
        "In the training data, give each call an `id` and a `type`, and each result its `tool_call_id`.",
        _with_call_ids,
    ),
    Reshaping(
        "call-dropped-key",
        "{server} drops a tool call's keys that the API does not have",
        "those keys left out",
        "In the training data, give a call only `id`, `type` and a function of `name` and `arguments`.",
        partial(
            _calls,
            lambda call, function: (_only(call, "id", *_TOOL_KEYS), _only(function, "name", "arguments")),
        ),
    ),
    # The Python front end, and the Rust one.
    _call_order(("id", "function", "type"), ("arguments", "name")),
    _call_order(("id", "type", "function"), ("name", "arguments")),
    Reshaping(
        "result-as-text",
        "a request holds a tool's result as text, and training held it as an object",
        "the result as JSON text",
        "In the training data, write each tool's result as the text that your client sends.",
        partial(_messages, _result_as_text),
    ),
    Reshaping(
        "reasoning",
        "{server} hands the template a message's reasoning as both `reasoning` and `reasoning_content`, "
        "and drops `thinking`",
        "the reasoning fields as the server has them",
        "In the training data, put reasoning under both `reasoning` and `reasoning_content`, and under no "
        "other key. Send it as `reasoning`.",
        partial(_messages, _with_both_names),
    ),
    Reshaping(
        "message-dropped-key",
        "{server} drops a message's keys that the API does not have, and the template reads one of them",
        "those keys left out",
        "Move what those keys hold into the message's `content`, in training and in requests.",
        partial(
            _messages, lambda each: _only(each, *_MESSAGE_KEYS, *_REASONING_KEYS, "thinking", "name", "task")
        ),
    ),
    Reshaping(
        "message-name",
        "this front end drops a message's `name`, which the template reads",
        "`name` left out",
        "Leave `name` out of the training data's messages, or serve by vLLM's Python front end.",
        partial(_messages, lambda each: _without(each, "name")),
    ),
    Reshaping(
        "developer-role",
        "{server} makes a `developer` message a `system` one, since the template does not name that role",
        "that role as `system`",
        "In the training data, give such instructions as one `system` message, at the start.",
        _developer_as_system,
    ),
    JOINED_PARTS,
    CONTENT_FORMAT,
    Reshaping(
        "message-null",
        "{server} makes a null `content` an empty string, and drops a message's other nulls and empty lists",
        "those values as the server has them",
        'In the training data, write "" for a content that is null or missing, and leave out other nulls and '
        "an empty `tool_calls`.",
        partial(_messages, _without_nulls),
    ),
    Reshaping(
        "no-tools",
        "{server} takes an empty list of tools for none, and the template tells the two apart",
        "no list",
        "In training, pass tools=None where a chat has no tools.",
        lambda chat: replace(chat, tools=chat.tools or None),
    ),
)

OF_OTHER_SERVERS = (
    Reshaping(
        "tool-added-empty",
        "{server} gives a tool that has no `description` or no `parameters` an empty one",
        "those added",
        ADDED_NULL.fix,
        partial(described_tools, parameters={}),
        "missing description",
    ),
    Reshaping(
        "tool-description-last",
        "{server} gives a tool that has no `description` an empty one, as its last key",
        "that added",
        ADDED_NULL.fix,
        partial(
            _tools, lambda tool, function: (tool, function | {"description": function.get("description", "")})
        ),
        "missing description",
        comes_last=True,
    ),
    STRICT_DROPPED,
    Reshaping(
        "reasoning-in-content",
        "{server} writes a message's reasoning into its content, between <think> and </think>",
        "the reasoning there",
        "In the training data, write reasoning into the content in that way. Or send none back.",
        partial(_messages, _reasoning_in_content),
    ),
)
"""These are tried too, on a server that is not vLLM."""
