"""Features of an input that set a cause off, each with the way to take it out.

A remedy is tried only when the answers themselves point to it, since any edit of a text may
happen to remove what another cause needs.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Decode, Encode, Stream, TokenPrompt
from parity.compare import Mismatch
from parity.compare.invariants.chat import as_plain_text
from parity.compare.invariants.content import any_of
from parity.explain.scene import Diagnosis, Scene
from parity.models.spelling import WORD_MARK, token_bytes


@dataclass(frozen=True)
class Remedy:
    diagnosis: Diagnosis
    applies: Callable[[Scene, Mismatch], object]
    rewrite: Callable[[Scene, Any], Case]


def _special_pattern(scene: Scene) -> re.Pattern[str]:
    return any_of(tuple(scene.special_ids()))


def _special_counts(scene: Scene, mismatch: Mismatch) -> tuple[list[int], list[int]]:
    special = set(scene.special_ids().values())
    expected, actual = (
        [token for token in each.ids or [] if token in special]
        for each in (mismatch.expected, mismatch.actual)
    )
    return expected, actual


def _specials_differ(scene: Scene, mismatch: Mismatch) -> bool:
    expected, actual = _special_counts(scene, mismatch)
    return expected != actual


def _in_messages(chat: Chat, change: Callable[[str], str]) -> Chat:
    messages = [
        message | {"content": change(message["content"])}
        if isinstance(message.get("content"), str)
        else message
        for message in chat.messages
    ]
    return replace(chat, messages=messages)


def _cut_bos(scene: Scene, mismatch: Mismatch) -> bool:
    """The IDs were sliced after encoding, where transformers truncates before it adds BOS."""
    case = mismatch.case
    if not isinstance(case, Encode) or case.truncate is None or not case.add_special_tokens:
        return False
    if scene.other.kind not in ("vllm-rs", "server"):
        return False
    whole = replace(case, truncate=None)
    return (
        scene.other.can(whole) and (scene.other.ask(whole).ids or [])[-case.truncate :] == mismatch.actual.ids
    )


@cache
def _unassigned() -> Any:
    from tokenizers import Regex, normalizers

    return normalizers.Replace(Regex(r"\p{Cn}"), "x")


def _assigned_only(text: str) -> str:
    return str(_unassigned().normalize_str(text))


def _over_context(scene: Scene, mismatch: Mismatch) -> bool:
    context, length = scene.other.info.context, len(mismatch.expected.ids or [])
    refused = (mismatch.actual.error or "").startswith("Refusal: HTTP 400")
    return refused and context is not None and mismatch.expected.ids is not None and not 0 < length < context


def _holds_special_ids(scene: Scene, mismatch: Mismatch) -> bool:
    case = mismatch.case
    ids = case.output if isinstance(case, Stream) else case.ids if isinstance(case, Decode) else []
    return not set(scene.special_ids().values()).isdisjoint(ids)


def _keeping(case: Decode | Stream, keep: Callable[[int], bool]) -> Case:
    if isinstance(case, Decode):
        return replace(case, ids=list(filter(keep, case.ids)))
    return replace(case, prompt=list(filter(keep, case.prompt)), output=list(filter(keep, case.output)))


def _known(scene: Scene, token: int) -> bool:
    pipeline = scene.reference_pipeline()
    return pipeline is None or token in pipeline.pieces


def _whole_characters(scene: Scene, token: int) -> bool:
    pipeline = scene.reference_pipeline()
    if pipeline is None or token not in pipeline.pieces:
        return True
    return "\ufffd" not in token_bytes(pipeline.pieces[token], pipeline).decode(errors="replace")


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


def _always(scene: Scene, mismatch: Mismatch) -> bool:
    return True


def _reimplemented(scene: Scene, mismatch: Mismatch) -> bool:
    return scene.other.info.independent or scene.reference.info.independent


def _own_chat_format(scene: Scene, mismatch: Mismatch) -> bool:
    return "mistral" in (scene.other.info.mode, scene.reference.info.mode)


def _serves_requests(scene: Scene, mismatch: Mismatch) -> bool:
    return any(side.kind.startswith(("vllm", "server")) for side in (scene.reference, scene.other))


_SPECIAL_TEXT = Diagnosis(
    "special-text-in-content",
    "one side makes a special token's text its control ID, and the other keeps it as text",
    stage="added tokens",
    proof="without that text the two agree",
)
_TOOL_CALL = Diagnosis(
    "template-renderer",
    "vLLM parses a tool call's arguments and orders its keys, and transformers takes it as it is",
    stage="request",
    proof="with the arguments as an object the two agree",
    key="arguments",
    by_design=True,
    fix="Parse tool calls' arguments before you apply the template in training.",
)
_OUTSIDE_LIMITS = Remedy(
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
        else _in_messages(case, lambda text: text[:20])
    ),
)

_ENCODING = (
    _OUTSIDE_LIMITS,
    Remedy(
        Diagnosis(
            "bos-eos-count",
            "truncate_prompt_tokens cuts off BOS, which transformers and vLLM's Python front end keep",
            stage="truncation",
            proof="without truncation the two agree",
            key="truncation",
            known_fault=True,
            fix="Truncate before sending, or send IDs.",
        ),
        _cut_bos,
        lambda _, case: replace(case, truncate=None),
    ),
    Remedy(
        Diagnosis(
            "bos-eos-count",
            "the two sides add different special tokens",
            stage="post-processor",
            proof="with add_special_tokens=False the two agree",
            key="defaults",
        ),
        lambda scene, mismatch: _specials_differ(scene, mismatch) and not _cut_bos(scene, mismatch),
        lambda _, case: replace(case, add_special_tokens=False),
    ),
    Remedy(
        Diagnosis(
            "implementation-gap",
            "split_special_tokens is ignored",
            stage="added tokens",
            proof="without that option the two agree",
            key="split-special",
        ),
        _specials_differ,
        lambda _, case: replace(case, split_special_tokens=False),
    ),
    Remedy(
        _SPECIAL_TEXT,
        _specials_differ,
        lambda scene, case: replace(case, text=_special_pattern(scene).sub("x", case.text)),
    ),
    Remedy(
        Diagnosis(
            "prefix-at-start",
            "one side adds its dummy prefix before a leading space, and the other does not",
            stage="pre-tokenizer",
            proof="with a letter before that space the two agree",
        ),
        _reimplemented,
        lambda _, case: replace(case, text=re.sub(f"^(?=[ {WORD_MARK}])", "x", case.text)),
    ),
    Remedy(
        Diagnosis(
            "implementation-gap",
            "the two sides follow different versions of Unicode",
            stage="pre-tokenizer",
            proof="without the characters that the reference's version lacks, the two agree",
            key="unicode",
        ),
        _reimplemented,
        lambda _, case: replace(case, text=_assigned_only(case.text)),
    ),
)

_DECODING = (
    Remedy(
        Diagnosis(
            "implementation-gap",
            "an ID outside the vocabulary is not passed over",
            stage="decoder",
            proof="without that ID the two agree",
            key="unknown-ids",
        ),
        _always,
        lambda scene, case: _keeping(case, lambda token: _known(scene, token)),
    ),
    Remedy(
        Diagnosis(
            "decode-options",
            "one side applies clean_up_tokenization_spaces",
            stage="decoder",
            proof="with it switched off the two agree",
            key="clean-up",
            by_design=True,
        ),
        lambda _, mismatch: isinstance(mismatch.case, Decode),
        lambda _, case: replace(case, clean_up=False),
    ),
    Remedy(
        Diagnosis(
            "decode-options",
            "one side decodes in another way when special tokens are kept",
            stage="decoder",
            proof="with them skipped the two agree",
            key="keep-special",
        ),
        _reimplemented,
        lambda _, case: replace(case, skip_special_tokens=True),
    ),
    Remedy(
        Diagnosis(
            "decode-options",
            "the two sides skip or print different special tokens",
            stage="decoder",
            proof="without those IDs the two agree",
            key="special",
        ),
        _holds_special_ids,
        lambda scene, case: _keeping(case, lambda token: token not in scene.special_ids().values()),
    ),
    Remedy(
        Diagnosis(
            "lossy-bytes",
            "the two sides replace bytes that are no valid UTF-8 in different ways",
            stage="decoder",
            proof="without the IDs of partial characters the two agree",
        ),
        lambda _, mismatch: "\ufffd" in f"{mismatch.expected.text}{mismatch.actual.text}",
        lambda scene, case: _keeping(case, lambda token: _whole_characters(scene, token)),
    ),
)

_CHATTING = (
    _OUTSIDE_LIMITS,
    Remedy(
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
    Remedy(_TOOL_CALL, _serves_requests, _parsed_arguments),
    Remedy(_TOOL_CALL, _serves_requests, partial(_parsed_arguments, reorder=True)),
    Remedy(
        _SPECIAL_TEXT,
        _specials_differ,
        lambda scene, chat: _in_messages(chat, lambda text: _special_pattern(scene).sub("x", text)),
    ),
    Remedy(
        Diagnosis(
            "template-drops-content",
            "one side trims the space around a message, or refuses an empty one",
            stage="chat template",
            proof="with plain content the two agree",
            key="whitespace",
        ),
        _own_chat_format,
        lambda _, chat: _in_messages(chat, lambda text: text.strip() or "x"),
    ),
    Remedy(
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
    Remedy(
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

REMEDIES: dict[type, tuple[Remedy, ...]] = {
    Encode: _ENCODING,
    TokenPrompt: (_OUTSIDE_LIMITS,),
    Decode: _DECODING,
    Stream: _DECODING,
    Chat: _CHATTING,
}
