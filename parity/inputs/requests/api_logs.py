"""Reads a log's rows of the Responses API and the Messages API, by way of the rows of a chat log."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from parity.cases import ApiChat, Chat
from parity.cases.logged import LoggedRequest
from parity.cases.operations.api_chat import OtherApi
from parity.data import BadRecordError
from parity.data.images import holds_media
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    Record,
    first_given,
    parts_of,
    request_in,
    served_count,
    served_ids,
    unpacked,
)
from parity.inputs.requests import api_requests
from parity.inputs.requests.api_requests import PROMPT_KEYS, SHARED_KEYS, CannotRender

_MESSAGES_ROUTE = re.compile(r"/v1/messages\b")
_POOLING_ROUTE = re.compile(r"/(embed(dings)?|pooling|classify|rerank|score)\b")
_COUNTING_ROUTE = re.compile(r"/(messages/count_tokens|responses/input_tokens)\b")
_ROUTE_KEYS = ("path", "url", "uri", "route", "endpoint")
_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")
_OF_THE_ROW = ("status", "status_code", "http_status", "code", "error", "created", "timestamp")
_OF_A_COUNT = {"input_tokens", "context_management", "object"}
_OF_STOPPING = ("stop_token_ids", "ignore_eos", "min_tokens", "sampling_params", "nvext")
_LISTS = ("input", "system", "output", "content", "input_messages", "output_messages")
_OBJECTS = ("reasoning", "thinking", "output_config", "tool_choice", "text")
_POOLING_CALLS = ("embedding", "rerank")
POOLED = LoggedRequest([], gap="a request to embed, classify or rerank texts", apart=True)
_NO_IDS = {
    "responses": "a Responses request has no token IDs beside it. Send it with enable_response_messages",
    "messages": "a Messages request has no token IDs beside it, since that API returns none. Log the "
    "`token_ids` of /v1/messages/render as `prompt_token_ids`",
}


def read_in_any_api(record: Record, read_chat: Callable[[Record], LoggedRequest]) -> LoggedRequest:
    """`read_chat` reads a row of the Chat Completions API, or of the Completions API."""
    request = request_in(record)
    if any(part.get("choices") for part in parts_of(record)):
        return read_chat(record)
    if _is_pooled(request or {}, list(parts_of(record))):
        return POOLED
    if request is None:
        return read_chat(record)
    opened = _with_response_read(record)
    parts = list(map(_from_cells, parts_of(opened)))
    if _only_counts(parts):
        return LoggedRequest([], gap="a request that only counts tokens, and runs no model", apart=True)
    if (api := _api_of(request, parts)) is None:
        return read_chat(record)
    try:
        return _row(api, _from_cells(request), opened, parts, read_chat)
    except LookupError:
        raise BadRecordError(
            "a Responses or Messages request or response that lacks a required key"
        ) from None


def _with_response_read(record: Record) -> Record:
    """Beside an output's IDs, `response` was left as text, since it may be the model's own."""
    if not isinstance(record.get("response"), str | list):
        return record
    response = unpacked({"response": record["response"]})["response"]
    first = response[0] if isinstance(response, list) and response else response
    kind = str(first.get("type") or first.get("object")) if isinstance(first, dict) else ""
    is_of_an_api = kind.startswith(("response", "message_start")) or (
        kind == "message" and _is_a_reply(first)
    )
    return record | {"response": response} if is_of_an_api else record


def _routes(parts: list[Record]) -> list[str]:
    return [part[key] for part in parts for key in _ROUTE_KEYS if isinstance(part.get(key), str)]


def _is_pooled(request: Record, parts: list[Record]) -> bool:
    """LiteLLM logs the texts of such a call as messages."""
    if str(parts[0].get("call_type")).endswith(_POOLING_CALLS):
        return True
    has_data = request.get("input") and any(isinstance(part.get("data"), list) for part in parts)
    is_routed = any(map(_POOLING_ROUTE.search, _routes(parts)))
    return bool(has_data or is_routed) and not request.get("messages") and served_ids(parts[0]) is None


def _only_counts(parts: list[Record]) -> bool:
    is_a_count = any("input_tokens" in part and part.keys() <= _OF_A_COUNT for part in parts)
    return is_a_count or any(map(_COUNTING_ROUTE.search, _routes(parts)))


def _api_of(request: Record, parts: list[Record]) -> OtherApi | None:
    routes = _routes(parts)
    if not request.get("messages"):
        if not request.get("input") or (request.get("prompt") and not isinstance(request["prompt"], dict)):
            return None
        return "responses"
    contents = (each.get("content") for each in request["messages"] if isinstance(each, dict))
    blocks = [each for content in contents if isinstance(content, list) for each in content]
    members = [each for each in (*blocks, *(request.get("tools") or ())) if isinstance(each, dict)]
    signs = (
        any(map(request.get, ("system", "stop_sequences", "output_config", "anthropic_version"))),
        any(each.get("type") in _BLOCKS or each.keys() & {"input_schema", "signature"} for each in members),
        any(each.get("type") == "image" and isinstance(each.get("source"), dict) for each in members),
        any(part.get("type") in ("message", "message_start") and _is_a_reply(part) for part in parts),
        any(map(_MESSAGES_ROUTE.search, routes)),
    )
    return "messages" if any(signs) else None


def _is_a_reply(part: Record) -> bool:
    return isinstance(part.get("content"), list) or isinstance(part.get("message"), dict)


def _from_cells(part: Record) -> Record:
    """In a CSV file, a list or an object stands as JSON, or in columns with dotted names."""
    part = dict(part)
    for key, value in list(part.items()):
        outer, _, inner = key.partition(".")
        if inner and outer in _OBJECTS and value not in (None, ""):
            part[outer] = {**(part.get(outer) or {}), inner: int(value) if str(value).isdigit() else value}
        elif key in (*_LISTS, *_OBJECTS, "stop_sequences") and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(value)
                part[key] = parsed if _fits(key, parsed) else value
    return part


def _fits(key: str, parsed: Any) -> bool:
    """A text that only happens to be JSON stays a text."""
    if key in _LISTS:
        members = parsed if isinstance(parsed, list) else []
        return bool(members) and all(
            isinstance(each, dict) and each.keys() & {"type", "role"} for each in members
        )
    return isinstance(parsed, list if key == "stop_sequences" else dict)


def _events(record: Record) -> list[Record]:
    lists = (part.get(key) for part in parts_of(record) for key in ("response", "chunks", "body"))
    return next((each for each in lists if isinstance(each, list)), [])


def _row(
    api: OtherApi,
    request: Record,
    record: Record,
    parts: list[Record],
    read_chat: Callable[[Record], LoggedRequest],
) -> LoggedRequest:
    events = _events(record)
    # A stream of the Responses API ends in the whole response.
    parts += [each["response"] for each in events[::-1] if isinstance(each.get("response"), dict)][:1]
    holders = [*parts, *events]
    deltas = [each["delta"] for each in events if isinstance(each.get("delta"), dict)]
    prompt_ids = _raw_tokens(holders, "input_messages") or served_ids(record)
    beside = (each for each in holders if first_given(each, PROMPT_ID_KEYS) is not None)
    output_ids = _raw_tokens(holders, "output_messages") or first_given(next(beside, {}), OUTPUT_ID_KEYS)
    output_ids = output_ids or [each for event in events for each in event.get("token_ids") or ()]
    gap, chunks = None, list[Record]()
    try:
        chunks = [{"choices": [{"delta": each}]} for each in _deltas(api, parts, events)]
        sent = api_requests.chat_request(api, request)
    except CannotRender as problem:
        gap, sent = problem.args[0], {"messages": [{"role": "user", "content": ""}]}
    if output_ids:
        chunks.append({"choices": [{"token_ids": output_ids, **_ending([*holders, *deltas])}]})
    sent |= {"stop": request.get("stop_sequences") or request.get("stop")}
    sent |= {key: request.get(key) for key in _OF_STOPPING}
    of_the_row = {key: part[key] for part in parts[::-1] for key in _OF_THE_ROW if part.get(key)}
    of_the_row.setdefault("created", next(filter(None, (part.get("created_at") for part in parts)), None))
    count = _prompt_length(holders)
    of_the_row["usage"] = {"prompt_tokens": count}
    row = read_chat({**of_the_row, "request": sent, "prompt_token_ids": prompt_ids, "response": chunks})
    if row.apart:
        return row
    if gap:  # Its output can still be compared with its own IDs.
        return replace(row, prompts=[], gap=gap)
    keys = (*PROMPT_KEYS[api], *SHARED_KEYS)
    body = {key: request[key] for key in keys if request.get(key) not in (None, "")}
    # A request may name an image for the server to fetch, so one with images is rebuilt from its chat.
    kept = None if holds_media(body) else body
    prompts = [
        replace(each, case=ApiChat.of(each.case, api, kept))
        for each in row.prompts
        if isinstance(each.case, Chat)
    ]
    return replace(row, prompts=prompts, gap=row.gap if prompt_ids or count else _NO_IDS[api])


def _ending(holders: list[Record]) -> Record:
    """Says why the output ended, as a chat's choice does."""
    is_cut = any(
        each.get("stop_reason") == "max_tokens" or each.get("status") == "incomplete" for each in holders
    )
    stop = next(filter(None, (each.get("stop_sequence") for each in holders)), None)
    return {"finish_reason": "length" if is_cut else None, "stop_reason": stop}


def _prompt_length(holders: list[Record]) -> int | None:
    """A stream of the Messages API has the count in its first event."""
    return served_count([*holders, *(each.get("message") for each in holders)])


def _raw_tokens(holders: list[Record], key: str) -> Any:
    """With `enable_response_messages`, vLLM lists one entry for each time that the model ran."""
    entries: list[Record] = next((each[key] for each in holders if each.get(key)), [])
    return entries[0].get("tokens") if len(entries) == 1 else None


def _deltas(api: OtherApi, parts: list[Record], events: list[Record]) -> Iterator[Record]:
    """Yields the answer as a chat's stream would. A stream is read as its client read it, event by event."""
    if streamed := list(filter(None, map(_delta, events))):
        yield from streamed
        return
    key = "output" if api == "responses" else "content"
    whole = next((part[key] for part in parts if isinstance(part.get(key), list)), None)
    if whole is None:
        texts = (part.get(key) for part in parts for key in ("output_text", "response", "completion"))
        yield from [{"content": each} for each in texts if each and isinstance(each, str)][:1]
        return
    messages = api_requests.of_items(whole) if api == "responses" else [api_requests.of_blocks(whole)]
    for message in messages or [{"content": ""}]:
        content = message.get("content")
        yield (
            message | {"content": "".join(each["text"] for each in content)}
            if isinstance(content, list)
            else message
        )


def _delta(event: Record) -> Record | None:
    kind, delta = event.get("type"), event.get("delta")
    index, started = (
        event.get("output_index", event.get("index")),
        event.get("item") or event.get("content_block"),
    )
    if kind in ("response.output_item.added", "content_block_start") and started:
        if started["type"] in ("function_call", "tool_use"):
            function = {"name": started["name"], "arguments": started.get("arguments")}
            call_id = started.get("call_id") or started.get("id")
            return {"tool_calls": [{"index": index, "id": call_id, "function": function}]}
        return {"content": started.get("text"), "reasoning": started.get("thinking")}
    if kind == "message_start":  # An empty answer has no block.
        return {"content": ""}
    if kind == "content_block_delta" and delta:
        kind, delta = delta["type"], first_given(delta, ("text", "thinking", "partial_json"))
    if kind in ("response.function_call_arguments.delta", "input_json_delta"):
        return {"tool_calls": [{"index": index, "function": {"arguments": delta}}]}
    if kind in ("response.reasoning_text.delta", "thinking_delta"):
        return {"reasoning": delta}
    return {"content": delta} if kind in ("response.output_text.delta", "text_delta") else None
