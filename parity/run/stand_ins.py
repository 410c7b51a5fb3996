"""Examples for a finding whose own input is withheld. Nothing in them is taken from users' text."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Encode, Pooled
from parity.cases.example import ExampleInput, SideResult
from parity.models.pipeline import Pipeline
from parity.models.spelling import token_bytes
from parity.report.alignment import SHORTEST_RUN
from parity.text import plural

_TEXTS = ("Example text.", " Example  text, 12345 \n\n", "Café 日本語 🙂 e\u0301")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_CALL_ID = "example01"
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "example", "arguments": {"key": "value"}}}
_TOOL = {
    "type": "function",
    "function": {
        "name": "example",
        "description": "An example.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string"}}},
    },
}
_TEMPLATE_TEXT = re.compile(rf"\s*(({'|'.join(_ROLES)}|model)\s*)?".encode())
_LONGEST_TEMPLATE_TEXT = 12
_PARTS_BEFORE, _PARTS_AFTER = 7, 4


def stand_ins(case: ExampleInput | None) -> Iterator[Case]:
    """Yields inputs that have the options and the roles of this one, and our own text."""
    for text in _TEXTS:
        if isinstance(case, Encode):
            yield replace(case, text=text, pair=case.pair and text)
        elif isinstance(case, Pooled):
            yield replace(case, text=case.text and text, document=case.document and text)
        elif isinstance(case, Chat):
            messages = [_message(each, text) for each in case.messages]
            tools = [_TOOL] if case.tools else None
            yield Chat(messages, case.add_generation_prompt, case.continue_final_message, tools)


def _message(own: dict[str, Any], text: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": own["role"] if own.get("role") in _ROLES else "user", "content": text}
    if isinstance(own.get("content"), list):
        message["content"] = [{"type": "text", "text": text}]
    extras = {"tool_calls": [_CALL], "tool_call_id": _CALL_ID, "reasoning_content": text, "reasoning": text}
    return message | {name: value for name, value in extras.items() if own.get(name)}


def shape_of(side: SideResult, position: int | None, pipeline: Pipeline, *, is_plain_text: bool) -> str:
    """Spells the special tokens and the roles around a position, and counts each run of other tokens."""
    ids, mask = side.ids or [], side.mask or []
    # In a plain text, a special token is something that the user wrote.
    special = {} if is_plain_text else _special_tokens(pipeline)
    parts, at, shown_at = list[str](), 0, 0
    for (is_special, is_trained), members in groupby(
        range(len(ids)), lambda index: (ids[index] in special, any(mask[index : index + 1]))
    ):
        run = [ids[index] for index in members]
        if is_special:
            counted = ((special[token], len(list(same))) for token, same in groupby(run))
            part = "".join(
                f"{text}×{count}" if count >= SHORTEST_RUN else text * count for text, count in counted
            )
        else:
            kept, part = _template_text(run, pipeline) if at and ids[at - 1] in special else (0, "")
            part += f"[{plural(len(run) - kept, 'token')}]" if kept < len(run) else ""
        shown_at = len(parts) if position is None or at <= position else shown_at
        parts.append(f"<trained>{part}</trained>" if is_trained else part)
        at += len(run)
    start, stop = max(0, shown_at - _PARTS_BEFORE), shown_at + _PARTS_AFTER
    shape = "…" * (start > 0) + "".join(parts[start:stop]) + "…" * (stop < len(parts))
    return shape.replace("</trained><trained>", "")


def _special_tokens(pipeline: Pipeline) -> dict[int, str]:
    """An added token that is not special may be a word from the user's data."""
    flags = pipeline["added_flags"]
    return {
        token: content for content, token in pipeline["added_tokens"].items() if flags[content]["special"]
    }


def _template_text(run: list[int], pipeline: Pipeline) -> tuple[int, str]:
    """Returns how many of the first tokens spell only a role and white space, and their text."""
    spelled, found = b"", (0, "")
    for count, token in enumerate(run[:_LONGEST_TEMPLATE_TEXT], 1):
        if token not in pipeline.pieces:
            break
        spelled += token_bytes(pipeline.pieces[token], pipeline)
        if _TEMPLATE_TEXT.fullmatch(spelled):
            found = count, spelled.decode()
    return found
