"""Rewrites of a chat."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import partial

from msgspec.structs import replace

from parity.cases import Chat
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.invariants.chat import as_plain_text
from parity.explain.causes.rewrites.common import (
    OUTSIDE_LIMITS,
    SPECIAL_TEXT,
    Rewrite,
    in_messages,
    special_pattern,
    specials_differ,
)
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis


def _parsed_arguments(comparison: Comparison, chat: Chat, reorder: bool = False) -> Chat:
    """Each of vLLM's front ends has its own order for a function's two keys."""
    messages = deepcopy(chat.messages)
    for call in (call for message in messages for call in message.get("tool_calls") or ()):
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            if reorder:
                call["function"] = dict(reversed(call["function"].items()))
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return replace(chat, messages=messages)


def _without_tools(comparison: Comparison, chat: Chat) -> Chat:
    messages = [
        message for message in chat.messages if message.get("role") != "tool" and "tool_calls" not in message
    ]
    return replace(chat, messages=messages, tools=None)


def _own_chat_format(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.other.info.uses_mistral_common or comparison.reference.info.uses_mistral_common


def _serves_requests(comparison: Comparison, mismatch: Mismatch) -> bool:
    return any(side.traits.has_request_layer for side in (comparison.reference, comparison.other))


_TOOL_CALL = Diagnosis(
    Cause.TEMPLATE_RENDERER,
    "vLLM parses a tool call's arguments and orders its keys, and transformers takes it as it is",
    stage="request",
    proof="with the arguments as an object {both} agree",
    key="arguments",
    by_design=True,
    fix="Parse tool calls' arguments before you apply the template in training.",
)
CHATTING = (
    OUTSIDE_LIMITS,
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "vLLM joins content parts into one string, and transformers hands the list to the template",
            stage="request",
            proof="with the content as a string {both} agree",
            key="parts",
            by_design=True,
            fix="Train on content as strings.",
        ),
        _serves_requests,
        lambda _, chat: replace(chat, messages=as_plain_text(chat.messages)),
    ),
    Rewrite(_TOOL_CALL, _serves_requests, _parsed_arguments),
    Rewrite(_TOOL_CALL, _serves_requests, partial(_parsed_arguments, reorder=True)),
    Rewrite(
        SPECIAL_TEXT,
        specials_differ,
        lambda comparison, chat: in_messages(chat, lambda text: special_pattern(comparison).sub("x", text)),
    ),
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_DROPS_CONTENT,
            "one of {both} trims the space around a message, or refuses an empty one",
            stage="chat template",
            proof="with plain content {both} agree",
            key="whitespace",
        ),
        _own_chat_format,
        lambda _, chat: in_messages(chat, lambda text: text.strip() or "x"),
    ),
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_DROPS_CONTENT,
            "one of {both} drops or moves the system message",
            stage="chat template",
            proof="without it {both} agree",
            key="system",
        ),
        _own_chat_format,
        lambda _, chat: replace(
            chat, messages=[each for each in chat.messages if each.get("role") != "system"]
        ),
    ),
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "{both} write out tools in different ways",
            stage="request",
            proof="without tools {both} agree",
            key="tools",
        ),
        _serves_requests,
        _without_tools,
    ),
)
