"""A chat as a client of the OpenAI API has to spell it. Training data may spell it otherwise.

Only what the API would refuse is changed. What a server then makes of the request is the server's doing.
"""

from __future__ import annotations

import json
from typing import Any

from .adapter import Json


def chat_body(case: Json) -> Json:
    body = {
        "messages": wire_messages(case["messages"]),
        "add_generation_prompt": case["add_generation_prompt"],
        "continue_final_message": case["continue_final_message"],
    }
    if case["template_kwargs"]:
        body["chat_template_kwargs"] = case["template_kwargs"]
    if case["tools"]:
        body["tools"] = [wrapped(tool) for tool in case["tools"]]
    if case["template"] is not None:
        body["chat_template"] = case["template"]
    return body


def wrapped(entry: Any) -> Any:
    """transformers also takes a tool or a call that is the bare function."""
    if isinstance(entry, dict) and "function" not in entry and "name" in entry:
        outer = {"id": entry["id"]} if "id" in entry else {}
        inner = {key: value for key, value in entry.items() if key not in ("id", "type")}
        return {**outer, "type": "function", "function": inner}
    return entry


def wire_messages(messages: list[Json]) -> list[Json]:
    spelled: list[Json] = []
    unanswered: list[Any] = []
    calls_so_far = 0
    for original in messages:
        message = dict(original)
        if isinstance(calls := message.get("tool_calls"), list):
            message["tool_calls"] = [_call(call, calls_so_far + index) for index, call in enumerate(calls)]
            unanswered = [call.get("id") for call in message["tool_calls"] if isinstance(call, dict)]
            calls_so_far += len(calls)
        if message.get("role") == "tool":
            answers = unanswered.pop(0) if unanswered else None
            if message.get("tool_call_id") is None and answers is not None:
                message["tool_call_id"] = answers
            if not _is_content(message.get("content")):
                message["content"] = _as_text(message["content"])
        spelled.append(message)
    return spelled


def _is_content(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and "type" in part for part in content)
    return content is None or isinstance(content, str)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _call(call: Any, number: int) -> Any:
    call = wrapped(call)
    if not (isinstance(call, dict) and isinstance(call.get("function"), dict)):
        return call
    arguments = call["function"].get("arguments")
    return {
        **call,
        "function": {**call["function"], "arguments": _as_text({} if arguments is None else arguments)},
        # A client has its ID from the server. Mistral's template demands nine letters or digits.
        "id": call.get("id") or f"call{number:05}",
        "type": call.get("type") or "function",
    }
