"""Causes that show in the text of a served prompt. They need its IDs alone, so they also suit a log."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as with_fields
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, Decode
from parity.causes import Cause
from parity.explain.causes.chat_edits import in_tools, without_arguments, without_system
from parity.explain.causes.templates import ARGUMENTS_DROPPED, thinking_defaults
from parity.explain.diagnosis import Diagnosis
from parity.redaction import private
from parity.turns.messages import content_of

Json = dict[str, Any]
_STAGE = "chat template"
NO_TEMPLATE = Diagnosis(
    Cause.TEMPLATE_SOURCE,
    "the server applies no chat template, and only joins the messages",
    _STAGE,
    key="no-template",
    fix="Have the wrapper pass `messages` on to /v1/chat/completions, or call apply_chat_template in it.",
)
SYSTEM_DROPPED = Diagnosis(
    Cause.TEMPLATE_DROPS_CONTENT,
    "the server leaves a request's system prompt out",
    "request",
    key="system-dropped",
    fix="Serve a template that writes system messages, and check that no gateway drops them.",
)


class _Format(NamedTuple):
    turn: str
    header: str = ""
    """The generation prompt."""
    of_role: dict[str, str] = {}


_BUILT_IN = {
    "chatml": _Format("<|im_start|>{role}\n{text}<|im_end|>\n", "<|im_start|>assistant\n"),
    "zephyr": _Format("<|{role}|>\n{text}<|endoftext|>\n", "<|assistant|>\n"),
    "phi3": _Format("<|{role}|>\n{text}<|end|>\n", "<|assistant|>\n"),
    "phi4": _Format("<|im_start|>{role}<|im_sep|>{text}<|im_end|>", "<|im_start|>assistant<|im_sep|>"),
    "glmedge": _Format("<|{role}|>\n{text}", "<|assistant|>"),
    "falcon3": _Format("<|{role}|>\n{text}\n", "<|assistant|>\n"),
    "llama3": _Format(
        "<|start_header_id|>{role}<|end_header_id|>\n\n{text}<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "granite": _Format(
        "<|start_of_role|>{role}<|end_of_role|>{text}<|end_of_text|>\n",
        "<|start_of_role|>assistant<|end_of_role|>",
    ),
    "gemma": _Format(
        "{opening}{text}<end_of_turn>\n",
        "<start_of_turn>model\n",
        {"system": "{opening}{text}\n\n", "assistant": "<start_of_turn>model\n{text}<end_of_turn>\n"},
    ),
    "mistral": _Format(
        "{opening}{text}[/INST]", "", {"system": "{opening}{text}\n\n", "assistant": "{text}</s>"}
    ),
}
_OPENINGS = {"gemma": "<start_of_turn>user\n", "mistral": "[INST]"}
"""In these formats, a system prompt and the question after it share one turn."""
_NO_MARKUP = re.compile(r"(?:[\s:#]|system|user|human|assistant|ai|tool)*", re.IGNORECASE)
_STRING_OR_BRACE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}]""")
_MOST_BRACES = 200
_KEYS_OF_THE_API = {
    *("type", "function", "name", "description", "parameters", "properties", "required", "strict"),
    *("additionalProperties", "defer_loading", "cache_control", "default", "title", "enum", "items"),
}


def keys_added(which: str) -> Diagnosis:
    return Diagnosis(
        Cause.TEMPLATE_RENDERER,
        f"the server adds keys to each tool before the template prints it: {which}",
        "request",
        key="tool-added-keys",
        fix="Have the server, or its proxy, pass tools on unchanged. Or train with those keys.",
    )


def explain_by_prompt(reference: Side, chat: Chat, served: list[int]) -> Diagnosis | None:
    """Tells what a server did to a chat, given the IDs that it made of it."""
    chat = replace(chat, route="default")

    def gives_served(variant: Chat) -> bool:
        return reference.can(variant) and reference.ask(variant).ids == served

    if chat.template_kwargs and gives_served(without_arguments(chat)):
        return ARGUMENTS_DROPPED
    for defaults, diagnosis in thinking_defaults(chat):
        if gives_served(chat.with_template_defaults(defaults)):
            return diagnosis
    if chat.tools and gives_served(replace(chat, tools=None)):
        return Diagnosis(
            Cause.TEMPLATE_DROPS_CONTENT,
            "the server leaves a request's tools out of the prompt",
            "request",
            "without the tools, {reference} gives the same IDs",
            "tools-dropped",
            "Switch on tool calling in the server, and check that no gateway drops `tools`.",
        )
    if (bare := without_system(chat)) != chat and gives_served(bare):
        return with_fields(SYSTEM_DROPPED, proof="without it, {reference} gives the same IDs")
    text = reference.ask(Decode(served)).text or ""
    printed = as_printed(chat, text)
    if names := names_of_added_keys(chat, printed):
        proof = "with those keys added, {reference} gives the same IDs" if gives_served(printed) else None
        return with_fields(keys_added(names), proof=proof)
    facts = reference.facts()
    bos = facts.roles["bos"].content if facts and "bos" in facts.roles else ""
    expected = reference.ask(chat).text or ""
    # The model's own template may write nothing but the names of roles.
    if _bare(text, bos) == _bare(expected, bos) or _no_template(chat, expected, bos):
        return None
    return _no_template(chat, text, bos) or _built_in_template(chat, text, bos)


def _bare(text: str, bos: str) -> str:
    """Leaves out what tokenizers add to a rendered prompt, and the white space that servers trim."""
    text = text.replace(" ", "")
    while bos and text.startswith(bos):
        text = text.removeprefix(bos)
    return text.rstrip("\n")


def _no_template(chat: Chat, text: str, bos: str) -> Diagnosis | None:
    """A wrapper may also send only the last message."""
    contents = [content_of(each).strip() for each in chat.messages]
    rest, is_found = text.removeprefix(bos), False
    for content in filter(None, contents[::-1]):
        before, found, after = rest.rpartition(content)
        if found and _NO_MARKUP.fullmatch(after):
            rest, is_found = before, True
    if not (is_found and _NO_MARKUP.fullmatch(rest)):
        return None
    proof = "the IDs decode to the messages with nothing but white space and the names of roles between them"
    return with_fields(NO_TEMPLATE, proof=proof)


def _built_in_template(chat: Chat, text: str, bos: str) -> Diagnosis | None:
    for name, known in _BUILT_IN.items():
        turns, last_role = [], None
        for message in chat.messages:
            role, opening = str(message.get("role")), "" if last_role == "system" else _OPENINGS.get(name)
            turn = known.of_role.get(role, known.turn)
            turns.append((turn, {"role": role, "opening": opening}, content_of(message)))
            last_role = role
        for trim in (str, str.strip):
            written = "".join(turn.format(text=trim(content), **fields) for turn, fields, content in turns)
            if _bare(written + known.header * chat.add_generation_prompt, bos) == _bare(text, bos):
                return Diagnosis(
                    Cause.TEMPLATE_SOURCE,
                    f"the server uses its built-in `{name}` format in place of the model's chat template, "
                    "as `llama-server --no-jinja` does",
                    _STAGE,
                    "the IDs decode to the chat in that format",
                    "built-in-template",
                    "Start llama-server with --jinja, and without --no-jinja or --chat-template. Give any "
                    "other server the model's own template.",
                )
    return None


def as_printed(chat: Chat, prompt: str) -> Chat:
    """Returns the chat with its tools as a served prompt spells them."""
    return in_tools(lambda tool, function: _printed(tool, function, prompt), chat)


def names_of_added_keys(sent: Chat, printed: Chat) -> str:
    added = sorted(set(_added_keys(sent.tools, printed.tools)))
    return ", ".join(
        dict.fromkeys(f"`{each if each in _KEYS_OF_THE_API else private(each)}`" for each in added)
    )


def _printed(tool: Json, function: Json, text: str) -> tuple[Json, Json]:
    """Returns a tool and its function as the prompt has them, or else as they were sent."""
    name = re.escape(str(function.get("name")))
    if found := re.search(rf"""["']name["']\s*:\s*["']{name}["']""", text):
        for each in _objects_around(text, found.start()):
            if each.get("name") == function.get("name"):
                function = each
            elif each.get("function") == function:
                return each, function
    return tool, function


def _objects_around(text: str, at: int) -> Iterator[Json]:
    """Yields the objects that hold a position, from the innermost on. Templates print JSON or Python."""
    starts = [each.start() for each in re.finditer(r"\{", text[:at])]
    for start in islice(reversed(starts), _MOST_BRACES):
        depth = 0
        for token in _STRING_OR_BRACE.finditer(text, start):
            if not (depth := depth + {"{": 1, "}": -1}.get(token[0], 0)):
                if token.end() > at and isinstance(value := _parsed(text[start : token.end()]), dict):
                    yield value
                break


def _parsed(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(text), ensure_ascii=False).encode())
    return None


def _added_keys(sent: Any, printed: Any) -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(printed, dict):
        for key, value in printed.items():
            yield from _added_keys(sent[key], value) if key in sent else [key]
    elif isinstance(sent, list) and isinstance(printed, list):
        for pair in zip(sent, printed, strict=False):
            yield from _added_keys(*pair)
