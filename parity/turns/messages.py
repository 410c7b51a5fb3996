"""The parts of an assistant's message: its answer, its reasoning and its calls."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from parity.backends.worker.wire_form import wrapped
from parity.cases import Message
from parity.compare.drift import words_lost

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
THINK, END_THINK = "<think>", "</think>"
START_OF_A_CALL = re.compile(r"<\W{0,2}(?<!/)(?:\w+:)?tool.calls?(?:.begin)?\W?>|\[TOOL_CALLS]")


class Call(NamedTuple):
    name: str
    arguments: Any

    @property
    def text(self) -> str:
        return f"{self.name} {json.dumps(self.arguments, ensure_ascii=False)}"


def calls_of(message: Message) -> list[Call]:
    listed = message.get("tool_calls")
    entries = map(wrapped, listed if isinstance(listed, list) else ())
    functions = (each.get("function") for each in entries if isinstance(each, dict))
    return [
        Call(str(each.get("name")), _parsed(each.get("arguments") or {}))
        for each in functions
        if isinstance(each, dict)
    ]


def _parsed(arguments: Any) -> Any:
    """Arguments that were text already are written out twice by some templates."""
    with suppress(ValueError, RecursionError):
        while isinstance(arguments, str):
            arguments = json.loads(arguments)
    return arguments


def loses_a_call(meant: list[Call], calls: list[Call]) -> bool:
    pairs = zip(meant, calls, strict=False)
    return len(calls) < len(meant) or any(words_lost(was.text, now.text) for was, now in pairs)


def content_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def reasoning_field_of(message: Message) -> str:
    return next((value for key in REASONING_KEYS if isinstance(value := message.get(key), str) and value), "")


def answer_and_reasoning(message: Message) -> tuple[str, str]:
    """Takes apart a message whose reasoning is in a field of its own, or at the start of its content."""
    inline, _, answer = content_of(message).rpartition(END_THINK)
    return answer.strip(), (reasoning_field_of(message) or inline.replace(THINK, "")).strip()
