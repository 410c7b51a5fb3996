"""Reads logged requests of the OpenAI API, with the IDs and the text that the server reported."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from parity.backends.worker.client_message import joined
from parity.cases import FROZEN_DATE, Chat, Encode, TokenIds, TokenPrompt
from parity.cases.logged import LoggedOutput, LoggedPrompt, LoggedRequest
from parity.data import BadRecordError, Dataset, Reader, ReadOptions, Source, open_records
from parity.data.chunks import CHUNK_BYTES
from parity.data.datasets import read_all
from parity.data.json_records import TOO_DEEP, parse_value
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    Record,
    first_given,
    parts_of,
    request_in,
    served_ids,
)
from parity.data.readers import Names
from parity.storage import nested_too_deep

_MEDIA = ("image", "image_url", "image_embeds", "input_audio", "audio_url", "video_url", "file")
_UNFOLLOWED = ("truncation_side", "suffix", "prompt_embeds", "mm_processor_kwargs")


def open_requests(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES
) -> Reader[list[LoggedRequest]]:
    return open_records(names, options, logged_request, chunk_bytes)


def read_requests(names: Sequence[str], options: ReadOptions) -> Dataset[list[LoggedRequest]]:
    return read_all(open_requests(names, options))


def logged_request(record: Record, file: Source) -> LoggedRequest:
    record = {
        key: _unpacked(value) if key in ("request", "response") else value for key, value in record.items()
    }
    if nested_too_deep(record):
        raise BadRecordError(TOO_DEEP)
    request = request_in(record)
    if request is None:
        raise BadRecordError("no request with `messages` or a `prompt`")
    if unfollowed := [key for key in _UNFOLLOWED if request.get(key) not in (None, "left", {})]:
        raise BadRecordError(f"a request with `{unfollowed[0]}`, which cannot be replayed")
    try:
        choices = _choices(record)
        row = LoggedRequest(list(_prompts(record, request, choices)), list(_outputs(request, choices)))
        msgspec.json.encode(row)
    except (msgspec.ValidationError, AttributeError, TypeError, ValueError, OverflowError, OSError):
        raise BadRecordError("a request or a response with a value of the wrong type") from None
    return row


def _unpacked(value: Any) -> Any:
    """A gateway may log a body as text, and a stream as its server-sent events."""
    with suppress(BadRecordError):
        if isinstance(value, str) and value.startswith("data:"):
            return [parse_value(line[5:]) for line in value.splitlines() if line[5:].lstrip().startswith("{")]
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return parse_value(value)
    return value


def _choices(record: Record) -> list[Record]:
    """Returns each choice whole. A stream's chunks are put together."""
    lists = (part.get(key) for part in parts_of(record) for key in ("response", "chunks"))
    chunks = next((each for each in lists if isinstance(each, list)), None)
    if chunks is None:
        chunks = [part for part in parts_of(record) if part.get("choices")][:1]
    by_index: dict[int, list[Record]] = {}
    for chunk in chunks:
        for number, choice in enumerate(chunk.get("choices") or ()):
            by_index.setdefault(choice.get("index", number), []).append(choice)
    if not by_index and _flat_output(record):
        by_index[0] = [_flat_output(record)]
    return [_whole(pieces) for _, pieces in sorted(by_index.items())]


def _flat_output(record: Record) -> Record:
    """Reads an output that stands beside its prompt's IDs. With none of those, `token_ids` are the prompt."""
    part = next((each for each in parts_of(record) if first_given(each, PROMPT_ID_KEYS) is not None), {})
    texts = (part.get(key) for key in ("text", "completion", "output", "response", "content"))
    text = next((each for each in texts if isinstance(each, str)), None)
    ids = first_given(part, OUTPUT_ID_KEYS)
    return {"token_ids": ids, "text": text, "message": part.get("message")} if ids else {}


def _whole(pieces: list[Record]) -> Record:
    messages = [each.get("message") or each.get("delta") for each in pieces]
    texts = [each["text"] for each in pieces if each.get("text") is not None]
    return {
        "prompt_token_ids": next(filter(None, (each.get("prompt_token_ids") for each in pieces)), None),
        "token_ids": [token for each in pieces for token in each.get("token_ids") or ()],
        "message": joined(filter(None, messages)) if any(messages) else None,
        "text": "".join(texts) if texts else None,
    }


def _outputs(request: Record, choices: list[Record]) -> Iterator[LoggedOutput]:
    stop = request.get("stop") or []
    for choice in choices:
        message = choice["message"] or {}
        if choice["token_ids"]:
            fields = {
                "ids": choice["token_ids"],
                "text": message.get("content", choice["text"]),
                "reasoning": message.get("reasoning", ""),
                "calls": message.get("tool_calls", []),
                "stop": [stop] if isinstance(stop, str) else stop,
                "echo": bool(request.get("echo")),
            }
            yield msgspec.convert(fields, LoggedOutput)


def _prompts(record: Record, request: Record, choices: list[Record]) -> Iterator[LoggedPrompt]:
    ids = msgspec.convert(served_ids(record), TokenIds | None)
    truncate = msgspec.convert(request.get("truncate_prompt_tokens"), int | None)
    truncate = truncate if truncate and truncate > 0 else None  # -1 stands for the whole context.
    if request.get("messages"):
        options = bool(request.get("add_special_tokens")), truncate, request.get("tool_choice") == "none"
        yield LoggedPrompt(_chat(request, list(parts_of(record))), ids, *options)
        return
    prompt = request["prompt"]
    prompts = prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
    for number, each in enumerate(prompts):
        if len(prompts) > 1:
            first = choices[number * (len(choices) // len(prompts))] if len(choices) >= len(prompts) else {}
            ids = msgspec.convert(first.get("prompt_token_ids"), TokenIds | None)
        if isinstance(each, str):
            yield LoggedPrompt(
                Encode(each, request.get("add_special_tokens") is not False, truncate=truncate), ids
            )
        else:
            yield LoggedPrompt(TokenPrompt(msgspec.convert(each, TokenIds)[-(truncate or 0) :]), ids)


def _chat(request: Record, parts: list[Record]) -> Chat:
    created = next((part["created"] for part in parts if type(part.get("created")) is int), None)
    keys = ("messages", "add_generation_prompt", "continue_final_message", "tools")
    fields = {key: request[key] for key in keys if request.get(key) is not None}
    variables = _template_variables(request)
    fields.setdefault("tools", variables.pop("tools", None))
    date = FROZEN_DATE if created is None else str(datetime.fromtimestamp(created, UTC).date())
    chat = msgspec.convert(
        {**fields, "template_kwargs": variables, "date": date, "template": request.get("chat_template")}, Chat
    )
    contents = (each["content"] for each in chat.messages if isinstance(each.get("content"), list))
    if any(isinstance(part, dict) and part.get("type") in _MEDIA for each in contents for part in each):
        raise BadRecordError("a chat with an image, a sound or a file, whose tokens no tokenizer makes")
    return chat


def _template_variables(request: Record) -> Record:
    """Returns what vLLM hands the template of a request, beside its messages."""
    variables = dict(msgspec.convert(request.get("chat_template_kwargs") or {}, Record))
    variables |= {key: request[key] for key in ("documents", "reasoning_effort") if request.get(key)}
    if effort := request.get("reasoning_effort"):
        variables.setdefault("enable_thinking", effort != "none")
    return variables
