"""The known faults of DecodeStream and of vLLM's detokenizers, each recognised by its exact trigger.

A mismatch counts as one of them only if the trigger is there, the stream is right without it, and
what the stream did give is what that fault gives. Anything else is an error like any other.
"""

from msgspec.structs import replace

from parity.cases import Answer, Decode, ErrorKind, Stream
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis

_BAD = "\ufffd"


def _fault(key: str, summary: str, proof: str) -> Diagnosis:
    return Diagnosis(Cause.STREAMING_DECODE, summary, "streaming", proof, key, known_fault=True)


_UNFLUSHED = _fault(
    "unflushed",
    "a stream never flushes output that ends in incomplete UTF-8 or in U+FFFD",
    "without that tail the stream is right",
)
_BAD_BYTE = _fault(
    "bad-byte",
    "an invalid UTF-8 byte changes how the byte tokens before it decode, and the stream has already sent "
    "those",
    "without the invalid bytes the stream is right",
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
    "vLLM's slow detokenizer ignores skip_special_tokens for special tokens other than BOS, EOS and the like",
    "without those IDs the stream is right",
)


def explain_stream(comparison: Comparison, pair: Pair, mismatch: Mismatch, case: Stream) -> list[Diagnosis]:
    if not pair.reference.can(Decode([], case.skip_special_tokens)):
        return []
    repair = _Repair(comparison, pair, case, mismatch.actual)
    is_cured = repair.faults and (not repair.case.output or pair.agrees_on(repair.case))
    return repair.faults if is_cured and repair.faults_give_the_answer() else []


class _Repair:
    """A stream with each known trigger taken out, as `case`, and the `faults` whose triggers it had."""

    def __init__(self, comparison: Comparison, pair: Pair, case: Stream, answer: Answer) -> None:
        self._comparison, self._pair, self._answer, self.case = comparison, pair, answer, case
        other = comparison.other
        self._is_slow = case.slow or other.traits.always_streams_slowly or other.info.uses_mistral_common
        self._prompt_text = self._text(case.prompt)
        self.faults: list[Diagnosis] = []
        self._drop_unskipped()
        self._cut_prompt()
        self._drop_bad_bytes()

    def _text(self, ids: list[int]) -> str:
        return self._pair.reference.ask(Decode(ids, self.case.skip_special_tokens)).text or ""

    def _drop_unskipped(self) -> None:
        facts, output = self._comparison.reference.facts(), self.case.output
        if facts and self._is_slow and self.case.skip_special_tokens:
            shown = {token.id for token in facts.special_tokens if token.content in (self._answer.text or "")}
            if shown := shown.intersection(output) - {token.id for token in facts.roles.values()}:
                self.case = replace(self.case, output=[token for token in output if token not in shown])
                self.faults.append(_UNSKIPPED)

    def _cut_prompt(self) -> None:
        if self._prompt_text.endswith(_BAD):
            prompt, output = list(self.case.prompt), list(self.case.output)
            while prompt and self._text(prompt).endswith(_BAD):
                output.insert(0, prompt.pop())
            self.case, start = replace(self.case, prompt=prompt, output=output), self._text(prompt).strip()
            is_repeated = not self._is_slow or (start and start in (self._answer.text or ""))
            self.faults.append(_REPEATED if is_repeated else _SWALLOWED)

    def _drop_bad_bytes(self) -> None:
        prompt, output, skip = self.case.prompt, self.case.output, self.case.skip_special_tokens
        steps = [Decode([*prompt, *output[:end]], skip) for end in range(len(output) + 1)]
        sent, *texts = (answer.text or "" for answer in self._pair.reference.answer(steps))
        kept, clean_at = list[int](), 0
        for end, text in enumerate(texts, 1):
            if text.endswith(_BAD):
                continue
            if not text.startswith(sent):
                if _BAD_BYTE not in self.faults:
                    self.faults.append(_BAD_BYTE)
                clean_at = end - 1
            kept += output[clean_at:end]
            sent, clean_at = text, end
        if clean_at < len(output):
            self.faults.append(_UNFLUSHED)
        self.case = replace(self.case, output=kept)

    def faults_give_the_answer(self) -> bool:
        if self._answer.text is None:
            return _BAD_BYTE in self.faults and self._answer.error_kind is ErrorKind.INVALID_PREFIX
        actual, right = self._answer.text, self._pair.expected(self.case).text or ""
        if self.faults == [_UNFLUSHED]:
            return actual == right
        if _UNSKIPPED in self.faults:
            for text in self._comparison.special_ids():
                actual = actual.replace(text, "")
        actual, right = _squeezed(actual), _squeezed(right)
        if _REPEATED in self.faults or _SWALLOWED in self.faults:
            whole = _squeezed(self._text(self.case.prompt + self.case.output))
            # A slow stream cuts off as many characters as the prompt's text had in U+FFFD.
            lost = self._prompt_text.count(_BAD) if self._is_slow else 0
            return actual.endswith(right[lost:]) and whole.endswith(actual)
        return actual == right


def _squeezed(text: str) -> str:
    return text.replace(_BAD, "").replace(" ", "")
