"""Users' text, made safe to show and plain to read."""

import json
import unicodedata
from typing import Any

from parity.cases import Batch, Chat, Decode, Encode, Pad, Stream, TokenPrompt
from parity.cases.table_probe import TableProbe
from parity.explain.finding import Witness

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"


def visible(text: str) -> str:
    """One line, with each invisible character spelled out."""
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
    return "…" * (start > 0) + text[start : start + most] + "…" * (start + most < len(text))


def quoted(text: str, most: int = 200, around: int = 0) -> str:
    return '"' + visible(clipped(text, most, around).replace("\\", "\\\\")) + '"'


def as_json(value: Any, most: int = 300) -> str:
    return visible(clipped(json.dumps(value, ensure_ascii=False), most))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_input(witness: Witness) -> str | None:
    """The input with its operation and every option that matters."""
    case = witness.case
    match case:
        case Encode():
            options = {
                "add_special_tokens": case.add_special_tokens,
                "split_special_tokens": case.split_special_tokens,
            }
            return _call(
                f"encode {quoted(case.text)}",
                **options,
                pair=case.pair,
                truncate=case.truncate,
                route=case.route,
            )
        case Decode():
            clean_up = "as configured" if case.clean_up is None else case.clean_up
            return _call(
                f"decode {as_json(case.ids)}", skip_special_tokens=case.skip_special_tokens, clean_up=clean_up
            )
        case Stream():
            head = f"stream {as_json(case.output)} after {as_json(case.prompt)}"
            return _call(head, skip_special_tokens=case.skip_special_tokens, stop=case.stop, slow=case.slow)
        case Chat():
            return _call(
                f"chat {as_json(case.messages)}",
                add_generation_prompt=case.add_generation_prompt,
                continue_final_message=case.continue_final_message,
                tools=case.tools,
                template_kwargs=case.template_kwargs,
                template=case.template,
                route=case.route,
            )
        case TokenPrompt():
            return f"prompt {as_json(case.ids)}"
        case Batch() | Pad():
            return f"{case.operation} {as_json(case.texts)}"
        case TableProbe():
            return f"{case.options.mode} table {quoted(''.join(case.layout().records))}"
    return "(redacted)" if witness.redacted else None


def _call(head: str, **options: Any) -> str:
    shown = [
        f"{name}={as_json(value, 80)}" for name, value in options.items() if value and value != "default"
    ]
    return head + (f"  ({', '.join(shown)})" if shown else "")
