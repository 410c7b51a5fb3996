"""Which of the user's rows a rule concerns, and which of those are alike to it.

`check` judges every row. `scan` cannot afford to, so it judges the first row of each kind.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec

from parity.cases import Chat, Encode
from parity.compare.special_text import any_of

_END_LENGTH = 200


class VocabularyFacts(msgspec.Struct, frozen=True):
    """The little that the filters need to know of a tokenizer. It can be sent to another machine."""

    special_texts: tuple[str, ...]
    missing_bytes: bytes


@dataclass(frozen=True)
class RowFilter:
    name: str
    operations: tuple[str, ...]
    kind_of: Callable[[VocabularyFacts, Any], str | None]
    """Returns the same text for rows that a rule judges alike, and None for a row that cannot break it."""
    may_match: Callable[[VocabularyFacts, bytes], bool] = lambda facts, rows: True
    """Given many rows as JSON, returns False if none of them can have a kind. This is only for speed."""
    needs_answer: bool = False
    """A row that the reference refuses is passed over, and rows that it cuts short are kinds apart."""


def _as_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def special_texts_in(facts: VocabularyFacts, row: Encode | Chat) -> list[str]:
    pattern = any_of(facts.special_texts)
    return sorted({each for text in row.contents() for each in pattern.findall(text)})


def answers_in(row: Encode | Chat) -> list[str]:
    """Returns the texts of a row that the model is trained to write."""
    if isinstance(row, Encode):
        return []
    return Chat(
        [{"content": each.get("content")} for each in row.messages if each.get("role") == "assistant"]
    ).contents()


def _special_kind(facts: VocabularyFacts, row: Encode | Chat) -> str | None:
    found = special_texts_in(facts, row)
    written = [text for text in found if any(text in answer for answer in answers_in(row))]
    return repr((found, written)) if written else next(iter(found), None)


def _leading_special_text(facts: VocabularyFacts, row: Encode) -> str | None:
    found = any_of(facts.special_texts).match(row.text)
    return found[0] if found else None


def _may_hold_special_text(facts: VocabularyFacts, rows: bytes) -> bool:
    starts = {_as_json(text[:2]) for text in facts.special_texts}
    # One byte is found many times faster than two.
    return any(start[:1] in rows and start in rows for start in starts)


def _first_missing_byte(facts: VocabularyFacts, row: Encode | Chat) -> str | None:
    lost = set(facts.missing_bytes).intersection("".join(row.contents()).encode())
    return str(min(lost)) if lost else None


def _may_hold_missing_byte(facts: VocabularyFacts, rows: bytes) -> bool:
    written = (_as_json(chr(byte)) if byte < 0x80 else bytes([byte]) for byte in facts.missing_bytes)
    return any(each in rows for each in written)


def _message_shape(message: dict[str, Any]) -> tuple[object, ...]:
    content = message.get("content")
    if not isinstance(content, str):
        return message["role"], sorted(message), type(content).__name__
    # Templates trim space, and cut out reasoning.
    marks = (not content.strip(), content[:1].isspace(), content[-1:].isspace(), "</think>" in content)
    return message["role"], sorted(message), marks


def _chat_shape(facts: VocabularyFacts, chat: Chat) -> str:
    """Chats are alike if they start and end alike, and have the same kinds of message and of turn."""
    shapes = [repr(_message_shape(message)) for message in chat.messages]
    turns = sorted(set(pairwise(message["role"] for message in chat.messages)))
    return repr((shapes[0], sorted(set(shapes)), turns, shapes[-1], bool(chat.tools), chat.template_kwargs))


def roles_cut_short(chat: Chat, rendered: str) -> str:
    """Names the roles of the messages whose end is not in the rendered chat.

    A template may drop content for its length or for a word in it, which no shape shows.
    """
    ends = (
        (message["role"], text.rstrip()[-_END_LENGTH:])
        for message in chat.messages
        for text in _texts(message)
    )
    return ",".join(sorted({role for role, end in ends if end.lstrip() not in rendered}))


def _texts(message: dict[str, Any]) -> list[str]:
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    return [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]


WITH_SPECIAL_TEXT = RowFilter(
    "special-text",
    ("encode", "chat"),
    _special_kind,
    _may_hold_special_text,
)
STARTS_WITH_SPECIAL_TEXT = RowFilter(
    "leading-special-text", ("encode",), _leading_special_text, _may_hold_special_text
)
WITH_BROKEN_BOUNDARY = RowFilter("boundaries", ("completion",), lambda facts, row: "broken")
"""A scan encodes each prompt beside its row, so it tells by the IDs which rows these are."""
WITH_MISSING_BYTE = RowFilter("lost-bytes", ("encode", "chat"), _first_missing_byte, _may_hold_missing_byte)
EVERY_CHAT = RowFilter("chat-shapes", ("chat",), _chat_shape, needs_answer=True)
