"""Causes that a feature of the input sets off. Each is proven by taking that feature out.

A remedy is tried only when the answers themselves point to it, since any edit of a text may
happen to remove what another cause needs.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Decode, Encode, Stream, TokenPrompt
from parity.compare import Mismatch, Pair
from parity.compare.invariants.chat import as_plain_text
from parity.compare.invariants.content import any_of
from parity.explain.scene import Diagnosis, Scene
from parity.models.spelling import WORD_MARK, token_bytes


@dataclass(frozen=True)
class Remedy:
    diagnosis: Diagnosis
    applies: Callable[[Scene, Mismatch], object]
    rewrite: Callable[[Scene, Any], Case]


def explain_by_input(scene: Scene, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """The fewest remedies after which `pair` agrees; empty if all together do not help."""
    case = mismatch.case
    remedies = [each for each in REMEDIES.get(type(case), ()) if each.applies(scene, mismatch)]

    def cures(chosen: list[Remedy]) -> bool:
        rewritten = case
        for remedy in chosen:
            rewritten = remedy.rewrite(scene, rewritten)
        if rewritten == case or not pair.can(rewritten):
            return False
        # Either the other side did this to the input itself, or without it there is nothing to differ on.
        reproduced = mismatch.actual.error is None and pair.expected(rewritten).agrees_with(mismatch.actual)
        return reproduced or pair.agrees_on(rewritten)

    if single := next((remedy for remedy in remedies if cures([remedy])), None):
        return [single.diagnosis]
    if len(remedies) < 2 or not cures(remedies):
        return []
    for remedy in reversed(remedies.copy()):
        if cures(fewer := [each for each in remedies if each is not remedy]):
            remedies = fewer
    return [remedy.diagnosis for remedy in remedies]


def _remedy(cause: str, key: str, stage: str, summary: str, proof: str, **rest: Any) -> Diagnosis:
    return Diagnosis(cause, summary, stage, proof, key, **rest)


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


def _ids_of(case: Decode | Stream) -> list[int]:
    return case.ids if isinstance(case, Decode) else case.output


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


def _parsed_arguments(scene: Scene, chat: Chat) -> Chat:
    messages = deepcopy(chat.messages)
    for call in (call for message in messages for call in message.get("tool_calls") or ()):
        with suppress(LookupError, TypeError, ValueError):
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


_SPECIAL_TEXT = _remedy(
    "special-text-in-content", "", "added tokens",
    "one side makes a special token's text its control ID, and the other keeps it as text",
    "without that text the two agree",
)  # fmt: skip
_OUTSIDE_LIMITS = Remedy(
    _remedy(
        "input-handling", "limits", "request",
        "the server refuses a prompt that is empty or longer than its context",
        "it takes a short prompt by the same route", by_design=True,
    ),
    _over_context,
    lambda _, case: (
        replace(case, text="Hello") if isinstance(case, Encode)
        else replace(case, ids=case.ids[:1]) if isinstance(case, TokenPrompt)
        else _in_messages(case, lambda text: text[:20])
    ),
)  # fmt: skip

_ENCODING = (
    _OUTSIDE_LIMITS,
    Remedy(
        _remedy(
            "bos-eos-count", "truncation", "truncation",
            "truncate_prompt_tokens cuts off BOS, which transformers and vLLM's Python front end keep",
            "without truncation the two agree", known_fault=True, fix="Truncate before sending, or send IDs.",
        ),
        _cut_bos,
        lambda _, case: replace(case, truncate=None),
    ),
    Remedy(
        _remedy(
            "bos-eos-count", "defaults", "post-processor",
            "the two sides add different special tokens", "with add_special_tokens=False the two agree",
        ),
        lambda scene, mismatch: _specials_differ(scene, mismatch) and not _cut_bos(scene, mismatch),
        lambda _, case: replace(case, add_special_tokens=False),
    ),
    Remedy(
        _remedy(
            "implementation-gap", "split-special", "added tokens",
            "split_special_tokens is ignored", "without that option the two agree",
        ),
        _specials_differ,
        lambda _, case: replace(case, split_special_tokens=False),
    ),
    Remedy(
        _SPECIAL_TEXT, _specials_differ,
        lambda scene, case: replace(case, text=_special_pattern(scene).sub("x", case.text)),
    ),
    Remedy(
        _remedy(
            "prefix-at-start", "", "pre-tokenizer",
            "one side adds its dummy prefix before a leading space, and the other does not",
            "with a letter before that space the two agree",
        ),
        _reimplemented,
        lambda _, case: replace(case, text=re.sub(f"^(?=[ {WORD_MARK}])", "x", case.text)),
    ),
    Remedy(
        _remedy(
            "implementation-gap", "unicode", "pre-tokenizer",
            "the two sides follow different versions of Unicode",
            "without the characters that the reference's version lacks, the two agree",
        ),
        _reimplemented,
        lambda _, case: replace(case, text=_assigned_only(case.text)),
    ),
)  # fmt: skip

_DECODING = (
    Remedy(
        _remedy(
            "implementation-gap", "unknown-ids", "decoder",
            "an ID outside the vocabulary is not passed over", "without that ID the two agree",
        ),
        _always,
        lambda scene, case: _keeping(case, lambda token: _known(scene, token)),
    ),
    Remedy(
        _remedy(
            "decode-options", "clean-up", "decoder",
            "one side applies clean_up_tokenization_spaces", "with it switched off the two agree", by_design=True,
        ),
        lambda _, mismatch: isinstance(mismatch.case, Decode),
        lambda _, case: replace(case, clean_up=False),
    ),
    Remedy(
        _remedy(
            "decode-options", "keep-special", "decoder",
            "one side decodes in another way when special tokens are kept", "with them skipped the two agree",
        ),
        _reimplemented,
        lambda _, case: replace(case, skip_special_tokens=True),
    ),
    Remedy(
        _remedy(
            "decode-options", "special", "decoder",
            "the two sides skip or print different special tokens", "without those IDs the two agree",
        ),
        lambda scene, mismatch: not set(scene.special_ids().values()).isdisjoint(_ids_of(mismatch.case)),  # type: ignore[arg-type]
        lambda scene, case: _keeping(case, lambda token: token not in scene.special_ids().values()),
    ),
    Remedy(
        _remedy(
            "lossy-bytes", "", "decoder",
            "the two sides replace bytes that are no valid UTF-8 in different ways",
            "without the IDs of partial characters the two agree",
        ),
        lambda _, mismatch: "\ufffd" in f"{mismatch.expected.text}{mismatch.actual.text}",
        lambda scene, case: _keeping(case, lambda token: _whole_characters(scene, token)),
    ),
)  # fmt: skip

_CHATTING = (
    _OUTSIDE_LIMITS,
    Remedy(
        _remedy(
            "template-renderer", "parts", "request",
            "vLLM joins content parts into one string, and transformers hands the list to the template",
            "with the content as a string the two agree", by_design=True, fix="Train on content as strings.",
        ),
        _serves_requests,
        lambda _, chat: replace(chat, messages=as_plain_text(chat.messages)),
    ),
    Remedy(
        _remedy(
            "template-renderer", "arguments", "request",
            "vLLM parses a tool call's arguments, and transformers hands the string to the template",
            "with the arguments as an object the two agree", by_design=True,
            fix="Parse tool calls' arguments before you apply the template in training.",
        ),
        _serves_requests,
        _parsed_arguments,
    ),
    Remedy(_SPECIAL_TEXT, _specials_differ, lambda scene, chat: _in_messages(chat, lambda text: _special_pattern(scene).sub("x", text))),
    Remedy(
        _remedy(
            "template-drops-content", "whitespace", "chat template",
            "one side trims the space around a message, or refuses an empty one", "with plain content the two agree",
        ),
        _own_chat_format,
        lambda _, chat: _in_messages(chat, lambda text: text.strip() or "x"),
    ),
    Remedy(
        _remedy(
            "template-drops-content", "system", "chat template",
            "one side drops or moves the system message", "without it the two agree",
        ),
        _own_chat_format,
        lambda _, chat: replace(chat, messages=[each for each in chat.messages if each.get("role") != "system"]),
    ),
    Remedy(
        _remedy("template-renderer", "tools", "request", "the two sides write out tools in different ways", "without tools the two agree"),
        _serves_requests,
        _without_tools,
    ),
)  # fmt: skip

REMEDIES: dict[type, tuple[Remedy, ...]] = {
    Encode: _ENCODING,
    TokenPrompt: (_OUTSIDE_LIMITS,),
    Decode: _DECODING,
    Stream: _DECODING,
    Chat: _CHATTING,
}
