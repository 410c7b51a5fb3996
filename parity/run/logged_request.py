"""Reads a request from a server's log, with the IDs that it was given."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from parity.cases import FROZEN_DATE, Chat, Encode, TokenIds
from parity.errors import InputError
from parity.storage import nested_too_deep

_SHAPE = "It needs `prompt` or `messages`, and `prompt_token_ids` from return_token_ids."


def _nested(document: Any) -> Iterator[dict[str, Any]]:
    """Yields a log entry, and the places in it where a request and its response are usually put."""
    if isinstance(document, dict):
        yield document
        for key in ("request", "body", "response", "choices"):
            yield from _nested(document.get(key))
    elif isinstance(document, list) and document:
        yield from _nested(document[0])


def _template_variables(request: dict[str, Any]) -> dict[str, Any]:
    """Returns what vLLM hands the template of a request, beside its messages."""
    variables = msgspec.convert(request.get("chat_template_kwargs") or {}, dict[str, Any])
    variables |= {key: request[key] for key in ("documents", "reasoning_effort") if request.get(key)}
    if effort := request.get("reasoning_effort"):
        variables.setdefault("enable_thinking", effort != "none")
    return variables


def parse_logged_request(document: Any, path: Path) -> tuple[Encode | Chat, list[int]]:
    if nested_too_deep(document):
        raise InputError(f"{path} is nested too deep to be a request. {_SHAPE}")
    if isinstance(document, list) and len(document) > 1:
        raise InputError(f"{path} lists {len(document):,} entries, and one is replayed. Save it alone.")
    parts = list(_nested(document))
    request = next((part for part in parts if "messages" in part or "prompt" in part), None)
    # A choice's `token_ids` are the output. Those of a render route's reply are the prompt.
    of_the_prompt = [part for part in parts if "finish_reason" not in part and "index" not in part]
    found = [part.get("prompt_token_ids") for part in parts] + [
        part.get(key) for part in of_the_prompt for key in ("tokens", "token_ids")
    ]
    ids = next(filter(None, found), None)
    if request is None or ids is None:
        raise InputError(f"{path} is neither a repro file nor a logged request. {_SHAPE}")
    try:
        if "messages" in request:
            if odd := [key for key in ("add_special_tokens", "truncate_prompt_tokens") if request.get(key)]:
                raise ValueError(f"a chat with {odd[0]} cannot be replayed")
            created = next((part["created"] for part in parts if type(part.get("created")) is int), None)
            keys = ("messages", "add_generation_prompt", "continue_final_message", "tools")
            fields = {key: request[key] for key in keys if request.get(key) is not None}
            variables = _template_variables(request)
            fields.setdefault("tools", variables.pop("tools", None))
            date = FROZEN_DATE if created is None else str(datetime.fromtimestamp(created, UTC).date())
            case: Encode | Chat = msgspec.convert(
                {
                    **fields,
                    "template_kwargs": variables,
                    "date": date,
                    "template": request.get("chat_template"),
                },
                Chat,
            )
        else:
            options = {
                "add_special_tokens": request.get("add_special_tokens", True),
                "truncate": request.get("truncate_prompt_tokens"),
            }
            case = msgspec.convert({"text": request["prompt"], **options}, Encode)
        msgspec.json.encode(case)
        return case, msgspec.convert(ids, TokenIds)
    except (msgspec.ValidationError, ValueError, OverflowError, OSError) as error:
        raise InputError(f"{path}: {error}. {_SHAPE}") from None
