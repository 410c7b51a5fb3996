"""What a rewrite is, and the parts that several operations share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Encode, TokenPrompt
from parity.compare import Mismatch
from parity.compare.invariants.content import any_of
from parity.explain.scene import Diagnosis, Scene


@dataclass(frozen=True)
class Rewrite:
    diagnosis: Diagnosis
    applies: Callable[[Scene, Mismatch], object]
    apply: Callable[[Scene, Any], Case]


def special_pattern(scene: Scene) -> re.Pattern[str]:
    return any_of(tuple(scene.special_ids()))


def specials_differ(scene: Scene, mismatch: Mismatch) -> bool:
    special = set(scene.special_ids().values())
    expected, actual = (
        [token for token in each.ids or [] if token in special]
        for each in (mismatch.expected, mismatch.actual)
    )
    return expected != actual


def reimplemented(scene: Scene, mismatch: Mismatch) -> bool:
    return scene.other.info.independent or scene.reference.info.independent


def in_messages(chat: Chat, change: Callable[[str], str]) -> Chat:
    messages = [
        message | {"content": change(message["content"])}
        if isinstance(message.get("content"), str)
        else message
        for message in chat.messages
    ]
    return replace(chat, messages=messages)


def _over_context(scene: Scene, mismatch: Mismatch) -> bool:
    context, length = scene.other.info.context, len(mismatch.expected.ids or [])
    refused = (mismatch.actual.error or "").startswith("Refusal: HTTP 400")
    return refused and context is not None and mismatch.expected.ids is not None and not 0 < length < context


SPECIAL_TEXT = Diagnosis(
    "special-text-in-content",
    "one side makes a special token's text its control ID, and the other keeps it as text",
    stage="added tokens",
    proof="without that text the two agree",
)
OUTSIDE_LIMITS = Rewrite(
    Diagnosis(
        "input-handling",
        "the server refuses a prompt that is empty or longer than its context",
        stage="request",
        proof="it takes a short prompt by the same route",
        key="limits",
        by_design=True,
    ),
    _over_context,
    lambda _, case: (
        replace(case, text="Hello")
        if isinstance(case, Encode)
        else replace(case, ids=case.ids[:1])
        if isinstance(case, TokenPrompt)
        else in_messages(case, lambda text: text[:20])
    ),
)
