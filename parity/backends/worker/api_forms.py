"""A chat as a client of the Responses API or of the Messages API has to spell it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from .adapter import Json
from .images import has_images
from .wire_form import wire_messages, wrapped

NO_PARAMETERS = {"type": "object", "properties": {}}
_EFFORTS = ("low", "medium", "high", "xhigh")
"""Both APIs have these."""
_LEAST_BUDGET = 1024
_DATA_URL = re.compile(r"data:(image/\w+);base64,(.*)")


class CannotSpell(Exception):
    """The API has no way to say this chat. The message is a fixed sentence."""


def api_request(case: Json) -> tuple[str, Json]:
    """Returns the render route of the case's API, and a body that lacks only the model's name."""
    path = f"/v1/{case['api']}/render"
    without_pixels = {"mm_payload": "none"} if has_images(case) else {}
    if case["api"] == "responses":
        return path, {**(case["body"] or _responses_body(case)), **without_pixels, "max_output_tokens": 1}
    body = case["body"] or _messages_body(case)
    budget = body["thinking"].get("budget_tokens") if isinstance(body.get("thinking"), dict) else None
    return path, {**body, **without_pixels, "max_tokens": budget + 1 if isinstance(budget, int) else 1}


def _messages_of(case: Json) -> list[Json]:
    if case["template"] is not None:
        raise CannotSpell("only the Chat Completions API takes a chat template in a request")
    messages = wire_messages(case["messages"])
    for message in messages:
        if message.get("role") not in ("system", "developer", "user", "assistant", "tool"):
            raise CannotSpell("a message has a role that the Responses and Messages APIs do not have")
        if message["role"] == "tool" and message.get("tool_call_id") is None:
            raise CannotSpell("a tool's result answers no call, as the Responses and Messages APIs demand")
    return messages


def _texts(message: Json) -> list[str]:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content or ""]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise CannotSpell("Responses and Messages are sent only text, and the images of a user or a tool")
    return list(map(str, texts))


def _content(message: Json, kind: str) -> str | list[Json]:
    """A text stays a text, and parts stay parts."""
    if not isinstance(message.get("content"), list):
        return _texts(message)[0]
    takes_images = message["role"] in ("user", "tool")
    return [
        (takes_images and _image(part, kind)) or {"type": kind, "text": _texts({"content": [part]})[0]}
        for part in message["content"]
    ]


def _image(part: Any, text_kind: str) -> Json | None:
    """Only a data URL is sent, so the server has nothing to fetch."""
    given = part.get("image_url") if isinstance(part, dict) else None
    found = _DATA_URL.fullmatch(str(given.get("url"))) if isinstance(given, dict) else None
    if found is None:
        return None
    if text_kind == "input_text":
        return {"type": "input_image", "image_url": found[0], "detail": "auto"}
    return {"type": "image", "source": {"type": "base64", "media_type": found[1], "data": found[2]}}


def _said(message: Json) -> list[str]:
    """Clients send no empty text beside a call."""
    return [text for text in _texts(message) if text or not message.get("tool_calls")]


def _reasoning(message: Json) -> Any:
    return message.get("reasoning") or message.get("reasoning_content")


def _with_functions(entries: Any) -> list[Json]:
    listed = list(map(wrapped, entries if isinstance(entries, list) else [entries] if entries else []))
    functions = (each.get("function") if isinstance(each, dict) else None for each in listed)
    if not all(isinstance(each, dict) and "name" in each for each in functions):
        raise CannotSpell(
            "a tool or a call is no function, and only those are sent by Responses and Messages"
        )
    return listed


def _functions(case: Json) -> Iterator[Json]:
    keys = ("name", "description", "parameters", "strict")
    for tool in _with_functions(case["tools"]):
        yield {key: tool["function"][key] for key in keys if tool["function"].get(key) is not None}


def _without_empty(**body: Any) -> Json:
    return {key: value for key, value in body.items() if value or key in ("input", "messages")}


def _responses_body(case: Json) -> Json:
    messages, variables, instructions = _messages_of(case), dict(case["template_kwargs"]), None
    if messages[1:] and messages[0]["role"] == "system" and isinstance(messages[0].get("content"), str):
        instructions = messages.pop(0)["content"]
    items = [item for message in messages for item in _items(message)]
    if case["continue_final_message"] and items:
        items[-1]["status"] = "incomplete"
    # The API has no switch for thinking, only an effort. What that cannot say goes to the template directly.
    effort = variables.get("reasoning_effort", "none" if variables.get("enable_thinking") is False else None)
    if effort in ("none", "minimal", *_EFFORTS):
        variables.pop("reasoning_effort", None)
        if variables.get("enable_thinking") is (effort != "none"):
            del variables["enable_thinking"]
    else:
        effort = None
    return _without_empty(
        instructions=instructions,
        input=items,
        tools=[{"type": "function", **function} for function in _functions(case)],
        reasoning=effort and {"effort": effort},
        chat_template_kwargs=variables,
    )


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        output = _content(message, "input_text")
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
        return
    if message["role"] != "assistant":
        yield {"role": message["role"], "content": _content(message, "input_text")}
        return
    if reasoning := _reasoning(message):
        content = [{"type": "reasoning_text", "text": reasoning}]
        yield {"type": "reasoning", "id": "rs_1", "summary": [], "content": content}
    if said := _said(message):
        content = [{"type": "output_text", "text": text, "annotations": []} for text in said]
        yield {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
    for call in _with_functions(message.get("tool_calls")):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _messages_body(case: Json) -> Json:
    messages, variables, system = _messages_of(case), dict(case["template_kwargs"]), None
    if messages and messages[-1]["role"] == "assistant" and not case["continue_final_message"]:
        raise CannotSpell(
            "an answer follows another, and the Messages API would take the first for a prefill"
        )
    if messages[1:] and messages[0]["role"] in ("system", "developer"):
        system = _content(messages.pop(0), "text")
    turns: list[Json] = []
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            if not (at and messages[at - 1]["role"] == "tool"):
                turns.append({"role": "user", "content": []})
            result = {"tool_use_id": message["tool_call_id"], "content": _content(message, "text")}
            turns[-1]["content"].append({"type": "tool_result", **result})
        elif message["role"] == "assistant":
            turns.append({"role": "assistant", "content": list(_blocks(message))})
        else:
            role = "user" if message["role"] == "user" else "system"
            turns.append({"role": role, "content": _content(message, "text")})
    thinking: Json | None = None
    if variables.get("enable_thinking") is True:
        thinking = {"type": "enabled", "budget_tokens": _LEAST_BUDGET}
    elif variables.get("enable_thinking") is False and variables.get("reasoning_effort", "none") == "none":
        thinking = {"type": "disabled"}
        variables.pop("reasoning_effort", None)
    if thinking:
        del variables["enable_thinking"]
    effort = variables.pop("reasoning_effort") if variables.get("reasoning_effort") in _EFFORTS else None
    tools = list(_functions(case))
    for tool in tools:
        tool["input_schema"] = tool.pop("parameters", NO_PARAMETERS)
    return _without_empty(
        system=system,
        messages=turns,
        tools=tools,
        thinking=thinking,
        output_config=effort and {"effort": effort},
        chat_template_kwargs=variables,
    )


def _blocks(message: Json) -> Iterator[Json]:
    if reasoning := _reasoning(message):
        yield {"type": "thinking", "thinking": reasoning, "signature": "s"}
    yield from ({"type": "text", "text": text} for text in _said(message))
    for call in _with_functions(message.get("tool_calls")):
        try:
            arguments = json.loads(call["function"]["arguments"] or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise CannotSpell("a call's arguments are no JSON object, as the Messages API demands")
        yield {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}
