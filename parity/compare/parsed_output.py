"""Tells whether a message holds all that a model wrote, in order, but for the marks that parsers remove."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from parity.compare.drift import MARKUP, words_lost
from parity.compare.special_text import any_of
from parity.sequences import first_difference

_END_OF_REASONING = r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|◁/think▷|Here(?: is|'s) my response:|<channel\|>"
_REASONING_MARK = (
    r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary|final)<\|message\|>|<\|channel>thought"
    r"|<(?:\w+:)?think(?:ing)?>|\[THINK\]|◁think▷|Here(?: is|'s) my thought process:|</?(?:answer|response)>|"
    + _END_OF_REASONING
)
_HIDDEN_REASONING = re.compile(rf".*?(?:{_END_OF_REASONING}|(?=<\|channel\|>final))", re.DOTALL)
_CALL_SYNTAX = re.compile(
    rf"\s+|{MARKUP.pattern}|:\d+(?=\s*<)|\{{(?!\s*\")|[}}\[\](),;:.=\"'`<>/|｜]"
    r"|(?:functions?|parameter|invoke|name|call|assistant|commentary|analysis|to|json)\b"
)
_OPENS_NO_CALL = tuple(".,;:=()]}>/\"'")
"""Calls have these inside. Before the first call, one is the end of a content that was cut."""
_OBJECT = re.compile(r'\{\s*["}]')
_decode_from = json.JSONDecoder(strict=False).raw_decode


class Match(Enum):
    EQUAL = auto()
    UNREAD_CALLS = auto()
    """The calls' words are all there, in a format that is not known here."""
    HIDDEN_REASONING = auto()
    """The message is equal to what follows the reasoning, and does not hold that."""
    DIFFERENT = auto()


def marks_with(special: Iterable[str]) -> re.Pattern[str]:
    """Returns the pattern of one thing that may stand around the reasoning and the content."""
    return re.compile(rf"\s+|{_REASONING_MARK}|{any_of(tuple(special)).pattern}")


def match_message(
    written: str, reasoning: str, content: str, calls: Sequence[dict[str, Any]], marks: re.Pattern[str]
) -> Match:
    if reasoning:
        rest = _after(written, [reasoning], marks)
        # Only a mark ends the reasoning, so without one the message was split elsewhere.
        if rest is None or (rest.strip() and not marks.match(rest.lstrip()) and not calls):
            return Match.DIFFERENT
        return _match_answer(rest, content, calls, marks)
    found = _match_answer(written, content, calls, marks)
    hidden = _HIDDEN_REASONING.match(written) if found is Match.DIFFERENT else None
    if hidden and _match_answer(written[hidden.end() :], content, calls, marks) is not Match.DIFFERENT:
        return Match.HIDDEN_REASONING
    return found


def _after(text: str, wanted: Sequence[str], skipped: re.Pattern[str]) -> str | None:
    """Returns what follows any of `wanted`, before which the text may hold only what can be skipped."""
    at = 0
    while True:
        for each in wanted:
            if text.startswith(each, at):
                return text[at + len(each) :]
        if not (found := skipped.match(text, at)):
            return None
        at = found.end()


def _without(text: str, skipped: re.Pattern[str]) -> str:
    at = 0
    while found := skipped.match(text, at):
        at = found.end()
    return text[at:]


def _match_answer(
    written: str, content: str, calls: Sequence[dict[str, Any]], marks: re.Pattern[str]
) -> Match:
    rest = _after(written, [content], marks)
    if not calls:
        return Match.DIFFERENT if rest is None or _without(rest, marks) else Match.EQUAL
    if rest is None:  # A stream also passes on the text that follows the calls.
        rest = _without(written, marks)
        shared = first_difference(rest, content)
        rest, found, end = rest[shared:].rpartition(content[shared:].strip())
        if not found or _without(end, marks):
            return Match.DIFFERENT
    rest = _without(rest, marks)
    if rest.startswith(_OPENS_NO_CALL):
        return Match.DIFFERENT
    return _match_calls(rest, [each.get("function") or {} for each in calls])


def _match_calls(written: str, functions: list[dict[str, Any]]) -> Match:
    logged = [(str(each.get("name")), _as_value(each.get("arguments") or {})) for each in functions]
    text, is_json = _with_plain_json(written)
    rest: str | None = text
    for name, arguments in logged:
        # A call that `tool_choice` forced is its arguments alone.
        is_forced = len(logged) == 1 and text.startswith(_plain(arguments))
        rest = rest if rest is None or is_forced else _after(rest, [name], _CALL_SYNTAX)
        rest = None if rest is None else _after_arguments(rest, arguments)
    if rest is not None and not _without(rest, _CALL_SYNTAX):
        return Match.EQUAL
    said = " ".join(f"{name} {_plain(arguments)}" for name, arguments in logged)
    is_whole = all(isinstance(arguments, dict) for _, arguments in logged)
    return Match.DIFFERENT if (is_json and is_whole) or words_lost(said, written) else Match.UNREAD_CALLS


def _after_arguments(text: str, arguments: Any) -> str | None:
    """Arguments are one JSON object, or each name and value: between tags, or as in a Python call."""
    rest = _after(text, [_plain(arguments)], _CALL_SYNTAX)
    if rest is not None or not isinstance(arguments, dict):
        return rest
    rest = text
    for key, value in arguments.items():
        bare = [value] if isinstance(value, str) else [_plain(value), repr(value)]
        tagged = [f">{edge}{each}{edge}<" for each in bare for edge in ("\n", "")]
        rest = rest and _after(rest, [key], _CALL_SYNTAX)
        rest = rest and _after_value(rest, tagged, [f"={_plain(value)}", f"={value!r}"])
    return rest


def _after_value(text: str, tagged: list[str], assigned: list[str]) -> str | None:
    opened = re.sub(r"^\s*</\w+>\s*<\w+(?=>)", "", text)  # The value may have a tag of its own.
    rest = _after(opened, tagged, _CALL_SYNTAX)
    return _after(text, assigned, _CALL_SYNTAX) if rest is None else f"<{rest}"


def _with_plain_json(text: str) -> tuple[str, bool]:
    """Spells each JSON object one way, and a whole call as its name and arguments. Says if it met a call."""
    parts, at, is_json = [], 0, False
    while found := _OBJECT.search(text, at):
        try:
            value, end = _decode_from(text, found.start())
        except (ValueError, RecursionError):
            break
        name, key = value.get("name"), "arguments" if "arguments" in value else "parameters"
        is_call = isinstance(name, str) and key in value and value.keys() <= {"name", key, "id", "type"}
        parts += [
            text[at : found.start()],
            f"{name} {_plain(_as_value(value[key]))}" if is_call else _plain(value),
        ]
        at, is_json = end, is_json or is_call
    return "".join(parts) + text[at:], is_json


def _as_value(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        while isinstance(arguments, str):
            arguments = json.loads(arguments, strict=False)
    return arguments


def _plain(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
