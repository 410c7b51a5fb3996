"""What a rewrite is, and the parts that several operations share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Encode, ErrorKind, TokenPrompt
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.special_text import any_of
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis


@dataclass(frozen=True)
class Rewrite:
    diagnosis: Diagnosis
    applies: Callable[[Comparison, Mismatch], object]
    apply: Callable[[Comparison, Any], Case]


def special_pattern(comparison: Comparison) -> re.Pattern[str]:
    return any_of(tuple(comparison.special_ids()))


def specials_differ(comparison: Comparison, mismatch: Mismatch) -> bool:
    special = set(comparison.special_ids().values())
    expected, actual = (
        [token for token in each.ids or [] if token in special]
        for each in (mismatch.expected, mismatch.actual)
    )
    return expected != actual


def reimplemented(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.other.info.independent or comparison.reference.info.independent


def in_messages(chat: Chat, change: Callable[[str], str]) -> Chat:
    messages = [
        message | {"content": change(message["content"])}
        if isinstance(message.get("content"), str)
        else message
        for message in chat.messages
    ]
    return replace(chat, messages=messages)


def _over_context(comparison: Comparison, mismatch: Mismatch) -> bool:
    context, length = comparison.other.info.context, len(mismatch.expected.ids or [])
    refused = mismatch.actual.error_kind is ErrorKind.BAD_REQUEST
    is_outside = context is not None and (not 0 < length < context or mismatch.case.input_text == "")
    return refused and mismatch.expected.ids is not None and is_outside


SPECIAL_TEXT = Diagnosis(
    Cause.SPECIAL_TEXT_IN_CONTENT,
    "one of {both} makes a special token's text its control ID, and the other keeps it as text",
    stage="added tokens",
    proof="without that text {both} agree",
)
OUTSIDE_LIMITS = Rewrite(
    Diagnosis(
        Cause.INPUT_HANDLING,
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
        else Chat([{"role": "user", "content": "Hi"}], date=case.date, route=case.route)
    ),
)
