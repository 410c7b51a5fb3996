"""Features of an input that set a cause off, each with the way to take it out, which is the proof.

A rewrite is tried only when the answers themselves point to it, since any edit of a text may
happen to remove what another cause needs.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from parity.cases import Case, Chat, Decode, Encode, ErrorKind, PaddedChat, Stream, TokenPrompt
from parity.causes import NO_ROOM, OUTSIDE_LIMITS, Cause
from parity.compare import Mismatch, Pair
from parity.compare.special_text import any_of
from parity.explain.causes.reshapings import JOINED_PARTS, PARSED_ARGUMENTS, Reshaping
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis, fewest
from parity.models.spelling import WORD_MARK, token_bytes


@dataclass(frozen=True, kw_only=True)
class Rewrite(Diagnosis):
    """A diagnosis that holds if the mismatch vanishes once the input is rewritten."""

    applies: Callable[[Comparison, Mismatch], object]
    apply: Callable[[Comparison, Any], Case]


def explain_by_input(comparison: Comparison, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """Diagnoses by the fewest rewrites after which `pair` agrees. If no set of them helps, it gives none."""
    case = mismatch.case
    if pair.can(case) and not pair.differs(case):
        return []
    rewrites = [each for each in _REWRITES.get(type(case), ()) if each.applies(comparison, mismatch)]

    def cures(chosen: list[Rewrite]) -> bool:
        rewritten = case
        for rewrite in chosen:
            rewritten = rewrite.apply(comparison, rewritten)
        if rewritten == case or not pair.can(rewritten):
            return False
        # Either the other side did this to the input itself, or without it there is nothing to differ on.
        reproduced = mismatch.actual.error is None and pair.expected(rewritten).agrees_with(mismatch.actual)
        return reproduced or pair.agrees_on(rewritten)

    if single := next((rewrite for rewrite in rewrites if cures([rewrite])), None):
        return [single]
    return [*fewest(rewrites, cures)] if len(rewrites) > 1 and cures(rewrites) else []


def _specials_differ(comparison: Comparison, mismatch: Mismatch) -> bool:
    special = set(comparison.special_ids().values())
    expected, actual = (
        [token for token in each.ids or [] if token in special]
        for each in (mismatch.expected, mismatch.actual)
    )
    return expected != actual


def _reimplemented(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.is_reimplemented


def _in_contents(chat: Chat, change: Callable[[str], str]) -> Chat:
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


def _short_prompt(comparison: Comparison, case: Encode | TokenPrompt | Chat) -> Case:
    if isinstance(case, Chat):
        return Chat([{"role": "user", "content": "Hi"}], date=case.date, route=case.route)
    return replace(case, text="Hello") if isinstance(case, Encode) else replace(case, ids=case.ids[:1])


def explain_no_room(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    """Where the shortest chat is too long as well, no rewrite can show that the length is the cause."""
    if not (isinstance(mismatch.case, Chat) and _over_context(comparison, mismatch)):
        return None
    short = _short_prompt(comparison, mismatch.case)
    refused = comparison.pair.can(short) and comparison.pair.differs(short)
    if not (refused and _over_context(comparison, refused)):
        return None
    summary = "the context of {other} is too short for a chat of one word"
    fix = "Raise the server's context (--max-model-len in vLLM)."
    return Diagnosis(Cause.INPUT_HANDLING, summary, "request", key=NO_ROOM, fix=fix)


def _without_special_text(comparison: Comparison, case: Encode | Chat) -> Case:
    without = partial(any_of(tuple(comparison.special_ids())).sub, "x")
    return _in_contents(case, without) if isinstance(case, Chat) else replace(case, text=without(case.text))


_SPECIAL_TEXT = Rewrite(
    Cause.SPECIAL_TEXT_IN_CONTENT,
    "one of {both} tokenizes the text of a special token as that token, and the other as plain text",
    stage="added tokens",
    proof="without that text {both} agree",
    applies=_specials_differ,
    apply=_without_special_text,
)
_OUTSIDE_LIMITS = Rewrite(
    Cause.INPUT_HANDLING,
    "the server refuses a prompt that is empty or longer than its context",
    stage="request",
    proof="it accepts a short prompt on the same endpoint",
    key=OUTSIDE_LIMITS,
    fix="Raise the server's context (--max-model-len in vLLM), or send shorter prompts, and no empty one.",
    by_design=True,
    applies=_over_context,
    apply=_short_prompt,
)


def _cut_bos(comparison: Comparison, mismatch: Mismatch) -> bool:
    """The IDs were sliced after encoding, where transformers truncates before it adds BOS."""
    case = mismatch.case
    if not isinstance(case, Encode) or case.truncate is None or not case.add_special_tokens:
        return False
    if not comparison.other.traits.may_be_rust_front_end:
        return False
    whole = replace(case, truncate=None)
    return (
        comparison.other.can(whole)
        and (comparison.other.ask(whole).ids or [])[-case.truncate :] == mismatch.actual.ids
    )


def _drops_nul(comparison: Comparison, mismatch: Mismatch) -> bool:
    case = mismatch.case
    if not (comparison.other.traits.program and isinstance(case, Encode) and "\0" in case.text):
        return False
    return not comparison.other.ask(Encode("\0")).ids


@cache
def _unassigned() -> Any:
    from tokenizers import Regex, normalizers

    return normalizers.Replace(Regex(r"\p{Cn}"), "x")


_ENCODING = (
    _OUTSIDE_LIMITS,
    Rewrite(
        Cause.INPUT_HANDLING,
        "{other} takes NUL characters out of a prompt",
        stage="request",
        proof="without them {both} agree",
        key="nul",
        fix="Take NUL characters out of the training data too.",
        by_design=True,
        applies=_drops_nul,
        apply=lambda _, case: replace(case, text=case.text.replace("\0", "")),
    ),
    Rewrite(
        Cause.BOS_EOS_COUNT,
        "truncate_prompt_tokens cuts off BOS, which transformers and vLLM's Python front end keep",
        stage="truncation",
        proof="without truncation {both} agree",
        key="truncation",
        known_fault=True,
        fix="Truncate before sending, or send IDs.",
        applies=_cut_bos,
        apply=lambda _, case: replace(case, truncate=None),
    ),
    Rewrite(
        Cause.BOS_EOS_COUNT,
        "{both} add different special tokens",
        stage="post-processor",
        proof="with add_special_tokens=False {both} agree",
        key="defaults",
        applies=lambda comparison, mismatch: (
            _specials_differ(comparison, mismatch) and not _cut_bos(comparison, mismatch)
        ),
        apply=lambda _, case: replace(case, add_special_tokens=False),
    ),
    Rewrite(
        Cause.IMPLEMENTATION_GAP,
        "split_special_tokens is ignored",
        stage="added tokens",
        proof="without that option {both} agree",
        key="split-special",
        applies=_specials_differ,
        apply=lambda _, case: replace(case, split_special_tokens=False),
    ),
    _SPECIAL_TEXT,
    Rewrite(
        Cause.PREFIX_AT_START,
        "one of {both} adds a prefix space (▁) before a leading space, and the other does not",
        stage="pre-tokenizer",
        proof="with a letter before that space {both} agree",
        applies=_reimplemented,
        apply=lambda _, case: replace(case, text=re.sub(f"^(?=[ {WORD_MARK}])", "x", case.text)),
    ),
    Rewrite(
        Cause.IMPLEMENTATION_GAP,
        "{both} follow different versions of Unicode",
        stage="pre-tokenizer",
        proof="without the characters that the version in {reference} lacks, {both} agree",
        key="unicode",
        applies=_reimplemented,
        apply=lambda _, case: replace(case, text=_unassigned().normalize_str(case.text)),
    ),
)


def _holds_special_ids(comparison: Comparison, mismatch: Mismatch) -> bool:
    case = mismatch.case
    ids = case.output if isinstance(case, Stream) else case.ids if isinstance(case, Decode) else []
    return not set(comparison.special_ids().values()).isdisjoint(ids)


def _may_clean_up(comparison: Comparison, mismatch: Mismatch) -> bool:
    """vLLM's /detokenize takes no such option, and obeys the folder's configuration."""
    facts, case = comparison.reference.facts(), mismatch.case
    is_configured = bool(facts and facts.options.get("clean_up_tokenization_spaces"))
    return isinstance(case, Decode) and (is_configured or case.clean_up is not False)


def _keeping(case: Decode | Stream, keep: Callable[[int], bool]) -> Case:
    if isinstance(case, Decode):
        return replace(case, ids=list(filter(keep, case.ids)))
    return replace(case, prompt=list(filter(keep, case.prompt)), output=list(filter(keep, case.output)))


def _known_ids(comparison: Comparison, case: Decode | Stream) -> Case:
    pipeline = comparison.reference_pipeline()
    return _keeping(case, pipeline.pieces.__contains__) if pipeline else case


def _whole_characters(comparison: Comparison, token: int) -> bool:
    pipeline = comparison.reference_pipeline()
    if pipeline is None or token not in pipeline.pieces:
        return True
    return "\ufffd" not in token_bytes(pipeline.pieces[token], pipeline).decode(errors="replace")


_DECODING = (
    Rewrite(
        Cause.IMPLEMENTATION_GAP,
        "an ID outside the vocabulary is not skipped",
        stage="decoder",
        proof="without that ID {both} agree",
        key="unknown-ids",
        applies=lambda _, mismatch: True,
        apply=_known_ids,
    ),
    Rewrite(
        Cause.DECODE_OPTIONS,
        "one of {both} applies clean_up_tokenization_spaces",
        stage="decoder",
        proof="with the same value for it, {both} agree",
        key="clean-up",
        by_design=True,
        applies=_may_clean_up,
        apply=lambda _, case: replace(case, clean_up=None if case.clean_up is False else False),
    ),
    Rewrite(
        Cause.DECODE_OPTIONS,
        "one of {both} decodes differently with skip_special_tokens=False",
        stage="decoder",
        proof="with them skipped {both} agree",
        key="keep-special",
        applies=_reimplemented,
        apply=lambda _, case: replace(case, skip_special_tokens=True),
    ),
    Rewrite(
        Cause.DECODE_OPTIONS,
        "{both} skip or print different special tokens",
        stage="decoder",
        proof="without those IDs {both} agree",
        key="special",
        applies=_holds_special_ids,
        apply=lambda comparison, case: _keeping(
            case, lambda token: token not in comparison.special_ids().values()
        ),
    ),
    Rewrite(
        Cause.LOSSY_BYTES,
        "{both} replace invalid UTF-8 differently",
        stage="decoder",
        proof="without the IDs of partial characters {both} agree",
        applies=lambda _, mismatch: "\ufffd" in f"{mismatch.expected.text}{mismatch.actual.text}",
        apply=lambda comparison, case: _keeping(case, lambda token: _whole_characters(comparison, token)),
    ),
)


def _without_tools(comparison: Comparison, chat: Chat) -> Chat:
    messages = [
        message for message in chat.messages if message.get("role") != "tool" and "tool_calls" not in message
    ]
    return replace(chat, messages=messages, tools=None)


def _own_chat_format(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.other.info.uses_mistral_common or comparison.reference.info.uses_mistral_common


def _is_served(comparison: Comparison, mismatch: Mismatch) -> bool:
    return comparison.is_served


def _beside_other_causes(reshaping: Reshaping) -> Rewrite:
    """Where another cause is at work too, a reshaping alone cannot give the server's IDs."""
    diagnosis = reshaping.diagnosis(f"with {reshaping.change} {{both}} agree", by_design=True)
    return Rewrite(**vars(diagnosis), applies=_is_served, apply=lambda _, chat: reshaping.apply(chat))


_CHATTING = (
    _OUTSIDE_LIMITS,
    _beside_other_causes(JOINED_PARTS),
    _beside_other_causes(PARSED_ARGUMENTS),
    Rewrite(
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "{other} refuses a request that has chat_template_kwargs, as vLLM's mistral mode does",
        stage="request",
        proof="without them {both} agree",
        key="refused-arguments",
        fix="Send no chat_template_kwargs to this server, or serve with --tokenizer-mode hf.",
        by_design=True,
        applies=lambda _, mismatch: mismatch.actual.error_kind is ErrorKind.BAD_REQUEST,
        apply=lambda _, chat: replace(chat, template_kwargs={}),
    ),
    _SPECIAL_TEXT,
    Rewrite(
        Cause.TEMPLATE_DROPS_CONTENT,
        "one of {both} trims the space around a message, or refuses an empty one",
        stage="chat template",
        proof="with plain content {both} agree",
        key="whitespace",
        applies=_own_chat_format,
        apply=lambda _, chat: _in_contents(chat, lambda text: text.strip() or "x"),
    ),
    Rewrite(
        Cause.TEMPLATE_DROPS_CONTENT,
        "one of {both} drops or moves the system message",
        stage="chat template",
        proof="without it {both} agree",
        key="system",
        applies=_own_chat_format,
        apply=lambda _, chat: replace(
            chat, messages=[each for each in chat.messages if each.get("role") != "system"]
        ),
    ),
    # This locates a difference and does not explain it, so it has no proof.
    Rewrite(
        Cause.TEMPLATE_RENDERER,
        "{both} write out tools in different ways",
        stage="request",
        key="tools",
        applies=_is_served,
        apply=_without_tools,
    ),
)

_REWRITES: dict[type, tuple[Rewrite, ...]] = {
    Encode: _ENCODING,
    TokenPrompt: (_OUTSIDE_LIMITS,),
    Decode: _DECODING,
    Stream: _DECODING,
    Chat: _CHATTING,
    PaddedChat: _CHATTING,
}
