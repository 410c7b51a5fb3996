"""The known faults of DecodeStream and of vLLM's detokenizers, each held to its exact trigger.

A mismatch counts as one of them only if the trigger is there, the stream is right without it, and
what the stream did give is what that fault gives. Anything else is an error like any other.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Decode, ErrorKind, Stream
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.compare.pair import expected_answers
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis

_BAD = "\ufffd"


def _fault(key: str, summary: str, proof: str) -> Diagnosis:
    return Diagnosis(Cause.STREAMING_DECODE, summary, "streaming", proof, key, known_fault=True)


_UNFLUSHED = _fault(
    "unflushed",
    "a stream never flushes output that ends in cut UTF-8 or in U+FFFD",
    "without that tail the stream is right",
)
_BAD_BYTE = _fault(
    "bad-byte",
    "a bad byte spoils its whole run of byte tokens, after the stream has sent the run's start",
    "without the bad bytes the stream is right",
)
_REPEATED = _fault(
    "prompt-repeated",
    "a prompt that ends in U+FFFD or inside a character is repeated in the completion",
    "with the prompt cut before that character the stream is right",
)
_SWALLOWED = _fault(
    "prompt-cut",
    "after a prompt that ends in U+FFFD or inside a character, the stream loses the output's start",
    "with the prompt cut before that character the stream is right",
)
_UNSKIPPED = _fault(
    "unskipped",
    "vLLM's slow detokenizer prints special tokens that have no role, though told to skip them",
    "without those IDs the stream is right",
)


@dataclass
class _Repair:
    case: Stream
    faults: list[Diagnosis]
    bad_in_prompt: int


def _is_slow(comparison: Comparison, case: Stream) -> bool:
    return (
        case.slow
        or comparison.other.traits.always_streams_slowly
        or comparison.other.info.uses_mistral_common
    )


def _text(reference: Side, case: Stream, ids: list[int]) -> str:
    return reference.ask(Decode(ids, case.skip_special_tokens)).text or ""


def _repair(comparison: Comparison, reference: Side, mismatch: Mismatch, case: Stream) -> _Repair:
    faults, prompt, output = [], list(case.prompt), list(case.output)
    actual = mismatch.actual.text or ""
    facts = comparison.reference.facts()
    if facts and _is_slow(comparison, case) and case.skip_special_tokens:
        shown = {token for text, token in comparison.special_ids().items() if text in actual} & set(output)
        shown -= {token.id for token in facts.roles.values()}
        if shown:
            faults.append(_UNSKIPPED)
            output = [token for token in output if token not in shown]
    given = _text(reference, case, prompt)
    if given.endswith(_BAD):
        while prompt and _text(reference, case, prompt).endswith(_BAD):
            output.insert(0, prompt.pop())
        start = _text(reference, case, prompt).strip()
        is_repeated = not _is_slow(comparison, case) or (start and start in actual)
        faults.append(_REPEATED if is_repeated else _SWALLOWED)

    texts = reference.answer(
        [Decode(prompt + output[:end], case.skip_special_tokens) for end in range(len(output) + 1)]
    )
    kept, sent, clean_at = list[int](), texts[0].text or "", 0
    for end, answer in enumerate(texts[1:], 1):
        text = answer.text or ""
        if text.endswith(_BAD):
            continue
        if not text.startswith(sent):
            faults.append(_BAD_BYTE)
            clean_at = end - 1
        kept += output[clean_at:end]
        sent, clean_at = text, end
    if clean_at < len(output):
        faults.append(_UNFLUSHED)
    return _Repair(replace(case, prompt=prompt, output=kept), list(dict.fromkeys(faults)), given.count(_BAD))


def _squeezed(text: str) -> str:
    return text.replace(_BAD, "").replace(" ", "")


def _is_what_the_faults_give(
    comparison: Comparison, reference: Side, mismatch: Mismatch, repair: _Repair
) -> bool:
    if mismatch.actual.text is None:
        return _BAD_BYTE in repair.faults and mismatch.actual.error_kind is ErrorKind.INVALID_PREFIX
    actual, right = mismatch.actual.text, expected_answers(reference, [repair.case])[0].text or ""
    if repair.faults == [_UNFLUSHED]:
        return actual == right
    if _UNSKIPPED in repair.faults:
        for text in comparison.special_ids():
            actual = actual.replace(text, "")
    if _REPEATED in repair.faults or _SWALLOWED in repair.faults:
        whole = _text(reference, repair.case, repair.case.prompt + repair.case.output)
        # A slow stream cuts off as many characters as the prompt's text had in U+FFFD.
        lost = repair.bad_in_prompt if _is_slow(comparison, repair.case) else 0
        keeps_output = _squeezed(actual).endswith(_squeezed(right)[lost:])
        return keeps_output and _squeezed(whole).endswith(_squeezed(actual))
    return _squeezed(actual) == _squeezed(right)


def explain_stream(comparison: Comparison, pair: Pair, mismatch: Mismatch, case: Stream) -> list[Diagnosis]:
    if not pair.reference.can(Decode([], case.skip_special_tokens)):
        return []
    repair = _repair(comparison, pair.reference, mismatch, case)
    if (
        repair.faults
        and (not repair.case.output or pair.agrees_on(repair.case))
        and _is_what_the_faults_give(comparison, pair.reference, mismatch, repair)
    ):
        return repair.faults
    return []
