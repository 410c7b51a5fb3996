"""Makes users' text safe to show and plain to read."""

import json
import unicodedata
from typing import Any

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"


def visible(text: str) -> str:
    """Returns the text on one line, with each invisible character spelled out."""
    if not (text.isascii() and text.isprintable()):
        text = "".join(map(_spelled, text))
    # A CI runner obeys these wherever they stand in a line.
    return text.replace("##[", "##\\x5b").replace("##vso[", "##vso\\x5b")


def _spelled(character: str) -> str:
    category, point = unicodedata.category(character), ord(character)
    if character == " " or (
        category[0] not in "CZ" and category not in ("Mn", "Me") and character not in _BLANK_LETTERS
    ):
        return character
    return _NAMED.get(character) or (f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}")


def clipped(text: str, most: int = 200, around: int = 0) -> str:
    start = max(0, min(around - most // 2, len(text) - most))
    before, after = "…" if start > 0 else "", "…" if start + most < len(text) else ""
    return before + text[start : start + most] + after


def quoted(text: str, most: int = 200, around: int = 0) -> str:
    return '"' + visible(clipped(text, most, around).replace("\\", "\\\\")) + '"'


def as_json(value: Any, most: int = 300) -> str:
    return visible(clipped(json.dumps(value, ensure_ascii=False), most))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
