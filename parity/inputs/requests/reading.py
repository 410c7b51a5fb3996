"""Reads logged requests of the OpenAI API, with the IDs and the text that the server reported."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.backends.worker.client_message import joined
from parity.cases import FROZEN_DATE, Chat, Encode, TokenIds, TokenPrompt
from parity.cases.logged import LoggedOutput, LoggedPrompt, LoggedRequest
from parity.data import BadRecordError, Source
from parity.data.chats import with_functions
from parity.data.json_records import TOO_DEEP
from parity.data.log_dialects import is_of_litellm, lifted
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    Record,
    first_given,
    parts_of,
    request_in,
    served_count,
    served_ids,
    turns_in,
    unpacked,
)
from parity.inputs.logged_images import with_logged_images
from parity.inputs.requests.api_logs import read_in_any_api
from parity.inputs.requests.api_requests import CannotRender
from parity.inputs.requests.key_order import hides_order
from parity.inputs.requests.ollama import from_ollama
from parity.inputs.requests.sglang import from_sglang
from parity.storage import nested_too_deep

_UNFOLLOWED = ("truncation_side", "suffix", "prompt_embeds", "mm_processor_kwargs")
_STATUS_KEYS = ("status", "status_code", "http_status", "code")
_REJECTIONS = (
    *("invalid_request_error", "authentication_error", "permission_error", "not_found_error"),
    *("request_too_large", "rate_limit_error"),
)
"""The errors of OpenAI and of the Messages API hold no status. These types stand for a 4xx."""
_HOUSEKEEPING = re.compile(
    r"^(GET|HEAD|OPTIONS)\b|(^|/)(health\w*|heartbeat|ping|keep-?alive|live(z|ness)|read(yz|iness)|metrics)\b",
    re.IGNORECASE,
)
_ROUTE_KEYS = (
    "method",
    "path",
    "url",
    "uri",
    "route",
    "endpoint",
    "event",
    "type",
    "request",
    "msg",
    "message",
)
_LAST_SECOND = 10**11
_NO_EFFORT = ("none", "off")
_CUT_BY_LITELLM = re.compile(rb"redacted-by-litellm|litellm_truncated")
REJECTED = LoggedRequest([], gap="the server rejected the request", apart=True)


def logged_request(record: Record, file: Source) -> LoggedRequest:
    record = unpacked(record)
    if nested_too_deep(record):
        raise BadRecordError(TOO_DEEP)
    try:
        return _in_any_dialect(record, file)
    except BadRecordError:
        if was_rejected(record):  # The server could not read it either.
            return REJECTED
        raise


def _in_any_dialect(record: Record, file: Source) -> LoggedRequest:
    try:
        row = with_logged_images(read_in_any_api(from_sglang(from_ollama(record)), _row), file)
        if _CUT_BY_LITELLM.search(msgspec.json.encode(row)) and "call_type" in record:
            return LoggedRequest([], gap="LiteLLM has redacted or shortened the text of a request")
        if hides_order(request_in(record) or {}):
            row = replace(row, prompts=[replace(each, hides_order=True) for each in row.prompts])
    except CannotRender as problem:
        return LoggedRequest([], gap=problem.args[0])
    except (msgspec.ValidationError, AttributeError, TypeError, ValueError, OverflowError, OSError):
        raise BadRecordError(
            "a request or a response with a value of the wrong type. In a CSV cell, write a list as JSON"
        ) from None
    return row


def _was_served(record: Record) -> bool:
    return any(turns_in(record)) or any(part.get("choices") for part in parts_of(record))


def was_rejected(record: Record) -> bool:
    statuses = _statuses(list(parts_of(record)))
    return any(re.fullmatch(r"4\d\d(\.0)?", str(each)) for each in statuses) and not _was_served(record)


def _row(record: Record) -> LoggedRequest:
    request, parts = request_in(record), list(parts_of(record))
    if was_rejected(record):
        return REJECTED
    only_loads = any(part.get("done_reason") in ("load", "unload") for part in parts)  # Ollama says so.
    if request is None or only_loads:
        if _was_served(record) or not (only_loads or any(map(_is_housekeeping, parts))):
            raise BadRecordError("no request with `messages` or a `prompt`")
        return LoggedRequest([], gap="a health check, or another call that has no prompt", apart=True)
    if unfollowed := [key for key in _UNFOLLOWED if request.get(key) not in (None, "", "left", {})]:
        return LoggedRequest([], gap=f"a request with `{unfollowed[0]}` cannot be replayed")
    choices = _choices(record)
    prompts = _with_count(record, list(_prompts(record, request, choices)))
    scores = [request.get("prompt_logprobs"), request.get("logprobs") if request.get("echo") else None]
    if any(each not in (None, "") and each is not False for each in scores):
        prompts = [replace(each, is_scored=True) for each in prompts]
    row = LoggedRequest(prompts, list(_outputs(request, choices)))
    is_counted = any(each.count for each in prompts) and not row.outputs
    if any(_has_text(each) and not each["token_ids"] for each in choices) and not is_counted:
        return replace(row, gap="an output has no token_ids. Log with return_token_ids")
    return row


def _statuses(parts: list[Record]) -> Iterator[Any]:
    for holder in (*parts, *(part.get("error") for part in parts)):
        if isinstance(holder, dict):
            yield from map(holder.get, _STATUS_KEYS)
            if holder.get("type") in _REJECTIONS:
                yield 400


def _is_housekeeping(part: Record) -> bool:
    return any(isinstance(each, str) and _HOUSEKEEPING.search(each) for each in map(part.get, _ROUTE_KEYS))


def _has_text(choice: Record) -> bool:
    return bool(
        choice["text"] or any(map((choice["message"] or {}).get, ("content", "reasoning", "tool_calls")))
    )


def _chunks(record: Record) -> list[Record]:
    """Returns the chunks of a stream. A whole response is a stream of one."""
    lists = (part.get(key) for part in parts_of(record) for key in ("response", "chunks", "body"))
    chunks = next((each for each in lists if isinstance(each, list)), None)
    return [part for part in parts_of(record) if part.get("choices")][:1] if chunks is None else chunks


def _choices(record: Record) -> list[Record]:
    """Returns each choice whole. A stream's chunks are put together."""
    by_index: dict[int, list[Record]] = {}
    for chunk in _chunks(record):
        for number, choice in enumerate(chunk.get("choices") or ()):
            by_index.setdefault(choice.get("index", number), []).append(choice)
    if by_index:
        return [_whole(pieces) for _, pieces in sorted(by_index.items())]
    return [_whole([each]) for each in _offline_outputs(record) or [_flat_output(record)] if each]


def _offline_outputs(record: Record) -> list[Record]:
    """vLLM's offline API has `outputs` in the place of `choices`."""
    listed = record["outputs"] if isinstance(record.get("outputs"), list) else [record.get("output")]
    objects = (each for each in listed if isinstance(each, dict))
    outputs = (each | {"token_ids": first_given(each, OUTPUT_ID_KEYS)} for each in objects)
    return [each for each in outputs if each["token_ids"] or each.get("text")]


def _flat_output(record: Record) -> Record:
    """Reads an output that stands beside its prompt's IDs. With none of those, `token_ids` are the prompt."""
    part = next((each for each in parts_of(record) if first_given(each, PROMPT_ID_KEYS) is not None), {})
    texts = (part.get(key) for key in ("text", "completion", "output", "response", "content"))
    text = max((each for each in texts if isinstance(each, str)), key=bool, default=None)
    message = part.get("message") if isinstance(part.get("message"), dict) else None
    output = {"token_ids": first_given(part, OUTPUT_ID_KEYS), "text": text, "message": message}
    ending = {key: part.get(key) for key in ("stop_reason", "finish_reason")}
    return output | ending if any(output.values()) else {}


def _with_calls_apart(message: Record | None) -> Record | None:
    """Only in a stream does `index` join the parts of a call. In a whole message it may be null."""
    if not (message and message.get("tool_calls")):
        return message
    return message | {"tool_calls": [each | {"index": at} for at, each in enumerate(message["tool_calls"])]}


def _whole(pieces: list[Record]) -> Record:
    messages = [_with_calls_apart(each.get("message")) or each.get("delta") for each in pieces]
    texts = [each["text"] for each in pieces if each.get("text") is not None]
    return {
        "prompt_token_ids": next(filter(None, (each.get("prompt_token_ids") for each in pieces)), None),
        "token_ids": [token for each in pieces for token in each.get("token_ids") or ()],
        "message": joined(filter(None, messages)) if any(messages) else None,
        "text": "".join(texts) if texts else None,
        **{
            key: next((each[key] for each in pieces[::-1] if each.get(key) is not None), None)
            for key in ("stop_reason", "finish_reason", "prompt_tokens")
        },
    }


def _outputs(request: Record, choices: list[Record]) -> Iterator[LoggedOutput]:
    # The offline APIs keep these options in the first, and Dynamo and NIM keep some in the second.
    request = lifted(lifted(request, "sampling_params"), "nvext")
    stop = request.get("stop") or []
    if isinstance(stop, str):
        with suppress(msgspec.MsgspecError):  # In a cell, a list can only stand as JSON.
            stop = msgspec.json.decode(stop, type=list[str])
    stop = [stop] if isinstance(stop, str) else stop
    last = request["messages"][-1].get("content") if request.get("messages") else request["prompt"]
    for choice in choices:
        message = choice["message"] or {}
        reason = choice["stop_reason"]  # A server or a gateway may have stops that the request lacks.
        if choice["token_ids"]:
            fields = {
                "ids": choice["token_ids"],
                "text": message.get("content", choice["text"]),
                "reasoning": message.get("reasoning", ""),
                "calls": message.get("tool_calls", []),
                "stop": [*stop, *[reason] * (isinstance(reason, str) and reason not in stop)],
                "echo": bool(request.get("echo")),
                "echoed": last if request.get("echo") and isinstance(last, str) else "",
                "stop_ids": [*(request.get("stop_token_ids") or ()), *[reason] * (type(reason) is int)],
                "ignore_eos": request.get("ignore_eos") or False,
                "min_tokens": request.get("min_tokens") or request.get("min_new_tokens") or 0,
                "is_cut": choice["finish_reason"] in ("length", "abort"),
            }
            yield msgspec.convert(fields, LoggedOutput, strict=False)


def _prompts(record: Record, request: Record, choices: list[Record]) -> Iterator[LoggedPrompt]:
    truncate = msgspec.convert(request.get("truncate_prompt_tokens"), int | None, strict=False)
    truncate = truncate if truncate and truncate > 0 else None  # -1 stands for the whole context.
    of_choices = [each["prompt_token_ids"] for each in choices]
    reported = [served_ids(record), *(each.get("prompt_token_ids") for each in _chunks(record)), *of_choices]
    # SGLang takes `input_ids` in place of the messages beside them.
    if request.get("messages") and not _sends_ids(request, record):
        chat = _chat(request, list(parts_of(record)))
        options = bool(request.get("add_special_tokens")), truncate, request.get("tool_choice") == "none"
        hides = is_of_litellm(record) and "chat_template_kwargs" not in request
        sent = LoggedPrompt(chat, None, *options, hides_arguments=hides, sglang_arguments=_of_sglang(request))
        yield from (replace(sent, ids=ids, forced_tool=_forced_tool(request)) for ids in _distinct(reported))
        return
    prompt = request["input_ids"] if request.get("messages") else request["prompt"]
    prompts = (
        prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int | float) else [prompt]
    )
    samples = len(choices) // len(prompts)
    for number, each in enumerate(prompts):
        case = (
            Encode(each, request.get("add_special_tokens") is not False, truncate=truncate)
            if isinstance(each, str)
            else TokenPrompt(msgspec.convert(each, TokenIds, strict=False)[-(truncate or 0) :])
        )
        own = of_choices[number * samples : (number + 1) * samples] if len(prompts) > 1 else reported
        # SGLang's own route counts each prompt of a batch apart.
        count = served_count([{"usage": choices[number * samples]}]) if samples and prompts[1:] else None
        for ids in _distinct(own):
            yield LoggedPrompt(case, ids, truncate=truncate, count=None if ids else count)


def _forced_tool(request: Record) -> str | None:
    choice = request.get("tool_choice")
    function = choice.get("function") if isinstance(choice, dict) else None
    name = function.get("name") if isinstance(function, dict) else request.get("tool_choice.function.name")
    return name if name and isinstance(name, str) else None


def _sends_ids(request: Record, record: Record) -> bool:
    """In a flat row, `input_ids` need not be a part of the request."""
    return request is not record and bool(request.get("input_ids"))


def _with_count(record: Record, prompts: list[LoggedPrompt]) -> list[LoggedPrompt]:
    """The count of a request with several prompts is their sum, which says nothing of any one."""
    options = record.get("stream_options")
    is_counted = not record.get("stream") or (isinstance(options, dict) and options.get("include_usage"))
    # Where a stream states no count, LiteLLM logs one from a tokenizer of its own.
    if len(prompts) != 1 or (is_of_litellm(record) and not is_counted):
        return prompts
    count, ids = served_count([*_chunks(record)[::-1], *parts_of(record)]), prompts[0].ids
    if ids is not None and count in (None, len(ids)):
        return prompts
    # A client may log IDs of its own making. Then only the count tells what the server did.
    return [*prompts[: ids is not None], replace(prompts[0], ids=None, count=count)]


def _distinct(reported: list[Any]) -> Sequence[list[int] | None]:
    """A response may state a prompt's IDs in several places, and each must be right."""
    lists = dict.fromkeys(tuple(msgspec.convert(each, TokenIds, strict=False)) for each in reported if each)
    return list(map(list, lists)) or [None]


def _chat(request: Record, parts: list[Record]) -> Chat:
    keys = ("messages", "add_generation_prompt", "continue_final_message", "tools")
    fields = {key: request[key] for key in keys if request.get(key) is not None}
    if fields.get("continue_final_message") is True and "add_generation_prompt" not in fields:
        # vLLM refuses this. SGLang continues an assistant's message, and answers any other.
        is_prefill = request["messages"][-1].get("role") == "assistant"
        fields |= {"add_generation_prompt": not is_prefill, "continue_final_message": is_prefill}
    variables = _template_variables(request)
    fields.setdefault("tools", variables.pop("tools", None))
    if functions := request.get("functions"):  # Training would make tools of these, and vLLM ignores them.
        fields["tools"] = with_functions(
            list(fields["tools"] or ()), msgspec.convert(functions, list[Record])
        )
    template = request.get("chat_template") or None
    return msgspec.convert(
        {**fields, "template_kwargs": variables, "date": _date(parts), "template": template}, Chat
    )


def _date(parts: list[Record]) -> str:
    created = next((part["created"] for part in parts if type(part.get("created")) in (int, float)), None)
    if created is None or not 0 < created < math.inf:
        return FROZEN_DATE
    while created > _LAST_SECOND:  # Gateways also count in milliseconds and in nanoseconds.
        created //= 1000
    return str(datetime.fromtimestamp(created, UTC).date())


def _template_variables(request: Record) -> Record:
    """Returns what vLLM hands the template of a request, beside its messages."""
    given = msgspec.convert(request.get("chat_template_kwargs") or {}, Record)
    variables = {name: value for name, value in given.items() if value is not None}
    variables |= {key: request[key] for key in ("documents", "reasoning_effort") if request.get(key)}
    if effort := request.get("reasoning_effort"):
        variables.setdefault("enable_thinking", effort not in _NO_EFFORT)
    return variables


def _of_sglang(request: Record) -> Record:
    """SGLang has more ways than vLLM to switch reasoning. `chat_template_kwargs` outranks them all."""
    reasoning, thinking = (
        each if isinstance(each, dict) else {} for each in map(request.get, ("reasoning", "thinking"))
    )
    effort = thinking.get("effort") or reasoning.get("effort") or reasoning.get("reasoning_effort")
    effort = effort or request.get("reasoning_effort")
    found = {"reasoning_effort": "none" if effort in _NO_EFFORT else effort} if effort else {}
    if thinking or effort or reasoning.get("enabled") or reasoning.get("enable"):
        is_on = thinking["type"] != "disabled" if thinking.get("type") else effort not in _NO_EFFORT
        found |= {"thinking": is_on, "enable_thinking": is_on}
    given = request.get("chat_template_kwargs") or {}
    return {name: value for name, value in found.items() if name not in given}
