"""Rewrites of a chat."""

from msgspec.structs import replace

from parity.cases import Chat, ErrorKind
from parity.causes import Cause
from parity.compare import Mismatch
from parity.explain.causes.reshapings import JOINED_PARTS, PARSED_ARGUMENTS, Reshaping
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


def _without_tools(comparison: Comparison, chat: Chat) -> Chat:
    messages = [
        message for message in chat.messages if message.get("role") != "tool" and "tool_calls" not in message
    ]
    return replace(chat, messages=messages, tools=None)


def _own_chat_format(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.other.info.uses_mistral_common or comparison.reference.info.uses_mistral_common


def _serves_requests(comparison: Comparison, mismatch: Mismatch) -> bool:
    return any(side.traits.has_request_layer for side in (comparison.reference, comparison.other))


def _beside_other_causes(reshaping: Reshaping) -> Rewrite:
    """Where another cause is at work too, a reshaping alone cannot give the server's IDs."""
    diagnosis = reshaping.diagnosis(f"with {reshaping.change} {{both}} agree", by_design=True)
    return Rewrite(diagnosis, _serves_requests, lambda _, chat: reshaping.apply(chat))


CHATTING = (
    OUTSIDE_LIMITS,
    _beside_other_causes(JOINED_PARTS),
    _beside_other_causes(PARSED_ARGUMENTS),
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_HIDDEN_INPUTS,
            "{other} refuses a request that has arguments for the template, as vLLM's mistral mode does",
            stage="request",
            proof="without them {both} agree",
            key="refused-arguments",
            fix="Send no chat_template_kwargs to this server, or serve with --tokenizer-mode hf.",
            by_design=True,
        ),
        lambda _, mismatch: mismatch.actual.error_kind is ErrorKind.BAD_REQUEST,
        lambda _, chat: replace(chat, template_kwargs={}),
    ),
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
    # This locates a difference and does not explain it, so it has no proof.
    Rewrite(
        Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "{both} write out tools in different ways",
            stage="request",
            key="tools",
        ),
        _serves_requests,
        _without_tools,
    ),
)
