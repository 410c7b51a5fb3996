"""Finds the text of special tokens in the user's rows."""

import re
from functools import lru_cache

import msgspec

from parity.cases import Chat, Encode
from parity.compare.inspected import InspectedModel
from parity.memo import once


@lru_cache(maxsize=16)
def any_of(texts: tuple[str, ...]) -> re.Pattern[str]:
    """Returns a pattern that matches each of the texts, the longest first, and nothing else."""
    return re.compile("|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True))) or "(?!)")


@once
def special_texts_of(inspected: InspectedModel) -> tuple[str, ...]:
    return tuple(token.content for token in inspected.facts.special_tokens)


def special_texts_in(special_texts: tuple[str, ...], row: Encode | Chat) -> list[str]:
    pattern = any_of(special_texts)
    return sorted({each for text in row.contents() for each in pattern.findall(text)})


def as_in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def may_hold_special_text(inspected: InspectedModel, rows: bytes) -> bool:
    """`rows` is a batch of rows as JSON."""
    starts = {as_in_json(text[:2]) for text in special_texts_of(inspected)}
    # One byte is found many times faster than two.
    return any(start[:1] in rows and start in rows for start in starts)
