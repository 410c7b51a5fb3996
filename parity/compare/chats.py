"""What several rules need to know about chats."""

from itertools import takewhile
from typing import Any

from parity.cases import Chat, Encode
from parity.cases.suites.chat import assistant, system, user
from parity.compare.inspected import InspectedModel
from parity.memo import once

QUESTION, BRIEF, REPLY = user("When is high tide?"), system("Answer in one line."), assistant("At 14:05.")
ANSWERED = (Chat([QUESTION, REPLY], False), Chat([BRIEF, QUESTION, REPLY], False))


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
