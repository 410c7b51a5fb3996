"""What a server that is not vLLM, or a wrapper in front of one, does to a chat."""

import re
from collections.abc import Iterator
from dataclasses import replace as with_fields
from functools import partial
from typing import Any

from msgspec.structs import replace

from parity.cases import Answer, Chat, Decode, Encode
from parity.cases.suites.chat import QUESTION, REPLY, user
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.explain.causes import chat_edits as edits
from parity.explain.causes.other_prompts import NO_TEMPLATE, as_printed, keys_added, names_of_added_keys
from parity.explain.causes.reshapings import ADDED_NULL, JOINED_PARTS, Reshaping
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.memo import once

_NO_JINJA = Diagnosis(
    Cause.TEMPLATE_SOURCE,
    "llama-server runs with --no-jinja, so it takes no tools, and uses a built-in format for the template",
    "chat template",
    key="no-jinja",
    fix="Start llama-server with --jinja, and without --no-jinja or LLAMA_ARG_JINJA=0.",
)
RESHAPINGS = (
    Reshaping(
        "parts-by-space",
        "{server} joins content parts with a space, where vLLM puts a newline",
        "the parts joined by a space",
        JOINED_PARTS.fix,
        partial(edits.in_messages, partial(edits.joined, separator=" ")),
        JOINED_PARTS.choice,
    ),
    Reshaping(
        "tool-type-first",
        "{server} writes a tool's `type` before its `function`",
        "those two keys in that order",
        "In the training data, write each tool's `type` first.",
        partial(edits.in_tools, lambda tool, function: (edits.in_order(tool, edits.TOOL_KEYS), function)),
    ),
    Reshaping(
        "tool-null-last",
        "{server} gives a tool that has no `description` or no `parameters` that key last, as null",
        "those nulls added",
        ADDED_NULL.fix,
        partial(edits.in_tools, edits.nulls_last),
        "missing description",
        comes_last=True,
    ),
)
_PLAIN_CHAT = Chat([QUESTION, REPLY, user("And tomorrow?")])
_ROLES = re.compile(r"\b(user|human|assistant|ai|bot)\b", re.IGNORECASE)


def explain_by_renderer(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    """Recognises a running server that does not run the model's template at all."""
    if comparison.other.traits.ignores_template:
        return [with_fields(_NO_JINJA, by_design=bool(chat.tools) and mismatch.actual.is_refusal)]
    if comparison.other.traits.remote and _applies_no_template(comparison):
        proof = "the IDs of {other} decode to the messages' text, with nothing that the template writes"
        return [with_fields(NO_TEMPLATE, proof=proof)]
    return []


def _text_of(comparison: Comparison, answer: Answer) -> str:
    decode = Decode(answer.ids or [])
    return answer.text or (comparison.reference.can(decode) and comparison.reference.ask(decode).text) or ""


@once
def _applies_no_template(comparison: Comparison) -> bool:
    facts = comparison.reference.facts()
    around = [token.content for role, token in facts.roles.items() if role in ("bos", "eos")] if facts else []

    def is_bare(answer: Answer) -> bool:
        text = _text_of(comparison, answer)
        for token in around:
            text = text.removeprefix(token).removesuffix(token)
        if text.find(_PLAIN_CHAT.messages[-1]["content"]) < 0:
            return False
        for content in _PLAIN_CHAT.contents():
            text = text.replace(content, " ")
        return not _ROLES.sub("", text).strip(" \n:")

    found = comparison.pair.differs(_PLAIN_CHAT) if comparison.pair.can(_PLAIN_CHAT) else None
    return found is not None and is_bare(found.actual) and not is_bare(found.expected)


def tools_with_added_keys(
    comparison: Comparison, mismatch: Mismatch, chat: Chat
) -> Iterator[tuple[Diagnosis, list[Any]]]:
    """Yields the tools as the server's prompt spells them, if they have keys there that were not sent."""
    printed = as_printed(chat, _text_of(comparison, mismatch.actual))
    if names := names_of_added_keys(chat, printed):
        proof = "with the tools as {other} has them, {both} agree"
        yield with_fields(keys_added(names), proof=proof), printed.tools or []


def explain_last_answer(
    comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat
) -> list[Diagnosis]:
    """SGLang takes a last assistant message off the chat before the template sees it."""
    last = chat.messages[-1] if chat.messages else {}
    if not (comparison.other.traits.program and last.get("role") == "assistant"):
        return []
    content, chat = last.get("content"), replace(chat, route="default")
    if not isinstance(content, str):
        return []
    if chat.continue_final_message:
        return list(_of_a_prefill(comparison, pair, mismatch, chat, content))
    as_user = replace(chat, messages=[*chat.messages[:-1], user(content)])
    if not (pair.can(as_user) and pair.other.ask(as_user).agrees_with(mismatch.actual)) or pair.differs(
        as_user
    ):
        return []
    outcome = "{reference} refuses the chat too" if mismatch.actual.is_refusal else "{both} give the same IDs"
    return [
        Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "{other} makes a last assistant message a user message",
            "request",
            f"with that message as the user's, {outcome}",
            "last-answer-as-user",
            "End each request with a user's message or a tool's result, or set continue_final_message.",
            by_design=True,
        )
    ]


def _of_a_prefill(
    comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat, prefill: str
) -> Iterator[Diagnosis]:
    opened = replace(chat.without_final_answer(), continue_final_message=False)
    if not pair.can(opened):
        return
    prompt, alone = (pair.differs(opened) or Mismatch(opened, *[pair.other.ask(opened)] * 2)), Encode(prefill)
    start, rest = prompt.expected, comparison.other.ask(alone).ids
    if start.ids is None or rest is None or [*start.ids, *rest] != mismatch.actual.ids:
        return
    proof = "the generation prompt's IDs, followed by those of the prefill alone, are the IDs of {other}"
    fix = "Render the chat yourself, and send its IDs to /v1/completions."
    text = (pair.reference.ask(prompt.case).text or _text_of(comparison, start)) + prefill
    if comparison.other.ask(Encode(text)).ids != mismatch.actual.ids:
        summary = "{other} tokenizes a prefill apart from the prompt, so its first word gets other tokens"
        yield Diagnosis(Cause.BOUNDARY_MERGE, summary, "request", proof, "prefill", fix, by_design=True)
    if text != mismatch.expected.text:
        summary = "{other} appends a prefill to the generation prompt, and the template writes it otherwise"
        yield Diagnosis(Cause.TEMPLATE_RENDERER, summary, "request", proof, "prefill", fix, by_design=True)
