"""Sorts out the rows that an invariant may concern. The invariant itself then judges one of each kind."""

from itertools import pairwise
from typing import Any

import msgspec

from parity.cases import Chat
from parity.compare.invariants.content import any_of, contents_of
from parity.scan.batch import Batch
from parity.scan.tally import Example, Tally, single
from parity.scan.tokens import Tokens

SPECIAL_TEXT, LOST_BYTES, CHAT_SHAPES = "special-text", "lost-bytes", "chat-shapes"
EACH_SPECIAL_TEXT, OPENINGS, REFUSED = "each-special-text", "openings", "refused"


def _as_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def find_special_text(tally: Tally, batch: Batch, special_texts: tuple[str, ...]) -> None:
    starts = {_as_json(text[:2]) for text in special_texts}
    # One byte is found many times faster than two.
    if not any(start[:1] in batch.content and start in batch.content for start in starts):
        return
    pattern = any_of(special_texts)
    for row, case in enumerate(batch.cases[: batch.rows]):
        if found := sorted({each for text in contents_of(case) for each in pattern.findall(text)}):
            place = batch.place(row)
            tally.audit(SPECIAL_TEXT).add(found[0], single(row, place, Example(case)))
            for text in found:
                tally.audit(EACH_SPECIAL_TEXT).add(text, single(row, place, Example()))


def find_lost_bytes(tally: Tally, batch: Batch, missing: bytes) -> None:
    written = (_as_json(chr(byte)) if byte < 0x80 else bytes([byte]) for byte in missing)
    if not any(each in batch.content for each in written):
        return
    for row, case in enumerate(batch.cases[: batch.rows]):
        if lost := set(missing).intersection("".join(contents_of(case)).encode()):
            tally.audit(LOST_BYTES).add(str(min(lost)), single(row, batch.place(row), Example(case)))


def _message_shape(message: dict[str, Any]) -> tuple[object, ...]:
    content = message.get("content")
    if not isinstance(content, str):
        return message["role"], sorted(message), type(content).__name__
    # Templates trim space, and cut out reasoning.
    marks = (not content.strip(), content[:1].isspace(), content[-1:].isspace(), "</think>" in content)
    return message["role"], sorted(message), marks


def sort_chats(tally: Tally, batch: Batch, tokens: Tokens) -> None:
    """By how each starts and ends, the kinds of message in it, and which role follows which."""
    for row, chat in enumerate(batch.cases):
        if isinstance(chat, Chat) and row not in tokens.errors:
            shapes = [repr(_message_shape(message)) for message in chat.messages]
            turns = sorted(set(pairwise(message["role"] for message in chat.messages)))
            kind = repr((shapes[0], sorted(set(shapes)), turns, shapes[-1], bool(chat.tools)))
            tally.audit(CHAT_SHAPES).add(kind, single(row, batch.place(row), Example(chat)))


def find_merged_openings(tally: Tally, batch: Batch, tokens: Tokens) -> None:
    """Groups whose first generation prompt is not the start of their first record."""
    for index, row in enumerate(batch.openings, batch.rows):
        if not tokens.raw(row).startswith(tokens.raw(index)):
            example = Example(batch.cases[index], records=[batch.texts[row]])
            tally.audit(OPENINGS).add("merged", single(row, batch.place(row), example))


def find_refusals(tally: Tally, batch: Batch, tokens: Tokens) -> None:
    for row in tokens.errors:
        example = Example(answers=[tokens.answer(row)])
        tally.audit(REFUSED).add("refused", single(row, batch.place(row), example))
