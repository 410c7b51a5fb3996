"""The assistant's message as a client of the OpenAI API holds it, after a whole reply or a stream."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .adapter import Json
from .wire_form import chat_body

_RANDOM_END = re.compile(r"[0-9A-Za-z]{9,}$")


def reply_body(case: Json) -> Json:
    chat = {**case, "add_generation_prompt": True, "continue_final_message": False, "template": None}
    # Clients leave this option out, and so get the default of the server's generation_config.json.
    return {**chat_body(chat), **({} if case["skip_special_tokens"] else {"skip_special_tokens": False})}


def joined(deltas: Iterable[Json]) -> Json:
    """Puts a stream's deltas together. A whole message is a stream of one."""
    content, reasoning, calls = "", "", dict[int, Json]()
    for delta in deltas:
        content += delta.get("content") or ""
        reasoning += delta.get("reasoning") or delta.get("reasoning_content") or ""
        for number, part in enumerate(delta.get("tool_calls") or ()):
            empty = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            call = calls.setdefault(part.get("index", number), empty)
            call["id"] = call["id"] or part.get("id") or ""
            for key in ("name", "arguments"):
                call["function"][key] += (part.get("function") or {}).get(key) or ""
    message: Json = {"role": "assistant", "content": content}
    if reasoning:
        message["reasoning"] = reasoning
    if calls:
        message["tool_calls"] = list(calls.values())
    return message


def with_stable_ids(message: Json, written: str) -> Json:
    """Gives each call ID that the server made up a fixed ending of the same length, so that runs agree."""
    for number, call in enumerate(message.get("tool_calls", ())):
        if (found := _RANDOM_END.search(call["id"])) and call["id"] not in written:
            call["id"] = call["id"][: found.start()] + f"made{number:05}".ljust(len(found[0]), "0")
    return message
