"""The chat template writes the content of every message, and every tool call.

Why it matters: What the template leaves out never reaches the model, and nothing reports that. In your own
chats this is an error.

Example: Mistral's template writes the system message only if the user speaks last, so a training chat that
ends with an answer loses it.

Fix: Correct the template, or reshape the messages in the same way in training and serving.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from parity.cases import Chat
from parity.cases.suites.chat import (
    TOOLS,
    parts,
    tool_exchange,
    user,
)
from parity.causes import Cause
from parity.compare.chats import ANSWERED, BRIEF, QUESTION, REPLY, as_plain_text
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule, if_templated
from parity.severity import Seen

_TOOL_TURNS, _PARTS = "tool calls or their results", "content that is given as parts"


def _marked(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Returns a copy with a marker after each piece of content, and what each marker stands in."""
    messages, markers = to_builtins(messages), dict[str, str]()

    def mark(holder: Any, key: str, what: str) -> None:
        if isinstance(holder, dict) and isinstance(holder.get(key), str) and holder[key].strip():
            marker = f"zq{len(markers)}jx"
            holder[key] += marker
            markers[marker] = what

    for message in messages:
        role = message.get("role")
        known = role in ("system", "developer", "user", "assistant")
        what = (
            _TOOL_TURNS if role == "tool" else f"{role} messages" if known else "messages of an unknown role"
        )
        mark(message, "content", what)
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            mark(part, "text", _PARTS)
        for call in message["tool_calls"] if isinstance(message.get("tool_calls"), list) else ():
            mark(call.get("function") if isinstance(call, dict) else None, "name", _TOOL_TURNS)
    return messages, markers


class _TextOnly(Chat, frozen=True, tag="chat"):
    """Tells a backend that it may leave out the IDs, which take most of a chat's time."""

    text_only: bool = True


def _for_its_text(chat: Chat, messages: list[dict[str, Any]]) -> Chat:
    chat = replace(chat, messages=messages)
    return _TextOnly(**asdict(chat)) if type(chat) is Chat else chat


def _drops_content(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    messages, markers = _marked(chat.messages)
    text = inspected.side.ask(_for_its_text(chat, messages)).text
    lost = {what: marker for marker, what in markers.items() if text is not None and marker not in text}
    if not lost:
        return
    reshaped = {
        "given as a string": as_plain_text(messages),
        "when the user speaks last": [*messages, QUESTION],
    }
    template = inspected.facts.template_for(chat.template, chat.tools) or ""
    rendered, *others = inspected.side.answer(
        [chat, *(_for_its_text(chat, each) for each in reshaped.values())]
    )
    renders = {how: answer.text for how, answer in zip(reshaped, others, strict=True)}
    for what, marker in lost.items():
        yield Violation(
            f"the chat template drops {what}",
            what,
            {"rendered": rendered},
            proof=next(
                (f"it is kept {how}" for how, render in renders.items() if marker in (render or "")), None
            ),
            incidental=what == _PARTS or (what == _TOOL_TURNS and "tools" not in template),
        )


RULE = Rule(
    "content-kept",
    Cause.TEMPLATE_DROPS_CONTENT,
    "chat template",
    "Correct the template, or reshape messages in the same way in training and serving.",
    _drops_content,
    if_templated(
        Chat([BRIEF, QUESTION, REPLY, QUESTION]),
        *ANSWERED,
        Chat([user(parts("First part.", "Second part."))]),
        Chat([QUESTION, *tool_exchange("look_up_tide", "6.2 m")], tools=TOOLS),
    ),
    takes=(Chat,),
    asks=lambda _, chat: [_for_its_text(chat, _marked(chat.messages)[0])],
    seen=Seen.LOST_CONTENT,
)
