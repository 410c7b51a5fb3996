"""What several rules need to know about chats."""

from itertools import takewhile
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from parity.cases import Chat, Encode
from parity.cases.suites.chat import BRIEF, QUESTION, REPLY, assistant, user
from parity.compare.inspected import InspectedModel
from parity.memo import once

ANSWERED = (Chat([QUESTION, REPLY], False), Chat([BRIEF, QUESTION, REPLY], False))
TOOL_TURNS, PARTS = "tool calls or their results", "content that is given as parts"


def marked(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, str]]:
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
            TOOL_TURNS if role == "tool" else f"{role} messages" if known else "messages of an unknown role"
        )
        mark(message, "content", what)
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            mark(part, "text", PARTS)
        for call in message["tool_calls"] if isinstance(message.get("tool_calls"), list) else ():
            mark(call.get("function") if isinstance(call, dict) else None, "name", TOOL_TURNS)
    return messages, markers


class _TextOnly(Chat, frozen=True, tag="chat"):
    """Tells a backend that it may leave out the IDs, which take most of a chat's time."""

    text_only: bool = True


def for_its_text(chat: Chat, messages: list[dict[str, Any]]) -> Chat:
    chat = replace(chat, messages=messages)
    return _TextOnly(**asdict(chat)) if type(chat) is Chat else chat


def as_plain_text(messages: list[dict[str, Any]], separator: str = "\n") -> list[dict[str, Any]]:
    def joined(content: Any) -> Any:
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            return separator.join(str(part["text"]) for part in content)
        return content

    return [
        message | {"content": joined(message["content"])} if "content" in message else message
        for message in messages
    ]


@once
def turn_ending(inspected: InspectedModel) -> int | None:
    """Returns the special token with which the template closes the assistant's turn."""
    if not inspected.facts.chat_templates:
        return None
    text = inspected.side.ask(Chat([user("Hi"), assistant("zq0jx")], False)).text or ""
    special = {token.id for token in inspected.facts.special_tokens}
    after = inspected.side.ask(Encode(text.partition("zq0jx")[2])).ids or []
    ending = [token for token in after if token in special]
    # Some templates close the answer and then the turn, and only the second token has to stop generation.
    run = list(takewhile(special.__contains__, after[after.index(ending[0]) :])) if ending else []
    return next((token for token in run if token in inspected.stops().ids), ending[0] if ending else None)
