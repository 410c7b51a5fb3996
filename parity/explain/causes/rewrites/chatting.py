"""Rewrites of a chat."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import partial

from msgspec.structs import replace

from parity.cases import Chat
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
from parity.explain.scene import Diagnosis, Scene


def _parsed_arguments(scene: Scene, chat: Chat, reorder: bool = False) -> Chat:
    """Each of vLLM's front ends has its own order for a function's two keys."""
    messages = deepcopy(chat.messages)
    for call in (call for message in messages for call in message.get("tool_calls") or ()):
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            if reorder:
                call["function"] = dict(reversed(call["function"].items()))
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return replace(chat, messages=messages)


def _without_tools(scene: Scene, chat: Chat) -> Chat:
    messages = [
        message for message in chat.messages if message.get("role") != "tool" and "tool_calls" not in message
    ]
    return replace(chat, messages=messages, tools=None)


def _own_chat_format(scene: Scene, mismatch: Mismatch) -> bool:
    return "mistral" in (scene.other.info.mode, scene.reference.info.mode)


def _serves_requests(scene: Scene, mismatch: Mismatch) -> bool:
    return any(side.kind.startswith(("vllm", "server")) for side in (scene.reference, scene.other))


_TOOL_CALL = Diagnosis(
    "template-renderer",
    "vLLM parses a tool call's arguments and orders its keys, and transformers takes it as it is",
    stage="request",
    proof="with the arguments as an object the two agree",
    key="arguments",
    by_design=True,
    fix="Parse tool calls' arguments before you apply the template in training.",
)
CHATTING = (
    OUTSIDE_LIMITS,
    Rewrite(
        Diagnosis(
            "template-renderer",
            "vLLM joins content parts into one string, and transformers hands the list to the template",
            stage="request",
            proof="with the content as a string the two agree",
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
        lambda scene, chat: in_messages(chat, lambda text: special_pattern(scene).sub("x", text)),
    ),
    Rewrite(
        Diagnosis(
            "template-drops-content",
            "one side trims the space around a message, or refuses an empty one",
            stage="chat template",
            proof="with plain content the two agree",
            key="whitespace",
        ),
        _own_chat_format,
        lambda _, chat: in_messages(chat, lambda text: text.strip() or "x"),
    ),
    Rewrite(
        Diagnosis(
            "template-drops-content",
            "one side drops or moves the system message",
            stage="chat template",
            proof="without it the two agree",
            key="system",
        ),
        _own_chat_format,
        lambda _, chat: replace(
            chat, messages=[each for each in chat.messages if each.get("role") != "system"]
        ),
    ),
    Rewrite(
        Diagnosis(
            "template-renderer",
            "the two sides write out tools in different ways",
            stage="request",
            proof="without tools the two agree",
            key="tools",
        ),
        _serves_requests,
        _without_tools,
    ),
)
