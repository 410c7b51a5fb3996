"""Renders chats whose contents are markers, to show what a chat template writes between its messages."""

import re
from itertools import pairwise
from typing import Any

from parity.cases import Chat
from parity.inputs.trained.conventions import Conventions

ANSWER, CALL, REASONED = "assistant", "call", "reasoned"
"""The last two stand for an answer that calls a tool, and for one with reasoning."""
ANY_ROLE, END_OF_ARGUMENTS = "zqrolejx", b"90210"
MODES: list[dict[str, Any]] = [{}, *({"enable_thinking": each, "thinking": each} for each in (False, True))]
BUILT_IN_TOOL = re.compile(rb"to=(python|browser|container)\b")
"""No template shows how the result of such a call is written in Harmony."""
# Mistral's templates take nothing but nine letters and digits for the ID of a call.
_NAME, _CALL_ID, _CONTENT = "zqnamejx", "zqcallidx", "zq{}jx"
_CONTENTS = re.compile(rb'"zq(\d)jx"|zq(\d)jx')
"""A template may write a tool's result as JSON, whose quotes then belong to the content."""


def _message(role: str, content: str) -> dict[str, Any]:
    if role == CALL:
        function = {"name": _NAME, "arguments": {"a": content, "z": int(END_OF_ARGUMENTS)}}
        calls = [{"id": _CALL_ID, "type": "function", "function": function}]
        return {"role": ANSWER, "content": "", "tool_calls": calls}
    if role == REASONED:
        reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "Hm.")
        return {"role": ANSWER, "content": content, **reasoning}
    of_a_call = {"name": _NAME, "tool_call_id": _CALL_ID} if role == "tool" else {}
    return {"role": role, "content": content, **of_a_call}


def probe_chat(roles: list[str], mode: dict[str, Any], pad: str = "") -> Chat:
    """A question comes before the roles. `pad` follows each content after the first two."""
    contents = (_CONTENT.format(at) + pad * (at > 1) for at in range(len(roles) + 1))
    return Chat(list(map(_message, ["user", *roles], contents)), True, False, None, dict(mode))


def text_of(model: Conventions, chat: Chat) -> bytes:
    """It is empty if the template refuses the chat."""
    side = model.inspected.side
    return model.spelling.of((side.ask(chat).ids if side.can(chat) else None) or [])


def marks_after(text: bytes, first: int, last: int) -> list[bytes]:
    """Returns what follows each of a probe's contents from `first` on, if they all stand in order."""
    contents = list(_CONTENTS.finditer(text))[first - last - 1 :]
    if [int(each[1] or each[2]) for each in contents] != list(range(first, last + 1)):
        return []
    return [text[a.end() : b.start()] for a, b in pairwise(contents)] + [text[contents[-1].end() :]]


def pattern_of(mark: bytes) -> bytes:
    """Matches the mark with any number of a result, any ID of a call and, in a group, any tool's name."""
    pattern = re.sub(rb"(?<=\")\d+(?=\")", rb"\\d+", re.escape(mark))
    return pattern.replace(_NAME.encode(), rb"([^<\n]*?)").replace(_CALL_ID.encode(), rb"[\w.:-]*")


def trimmed_roles(model: Conventions) -> set[str]:
    """Returns the roles whose contents the template strips of white space."""
    texts = {
        role: {text_of(model, probe_chat([answer, role], {}, pad)) for pad in ("", "\n")}
        for answer, role in ((ANSWER, "user"), (CALL, "tool"))
    }
    return {role for role, each in texts.items() if len(each) == 1 and b"" not in each}
