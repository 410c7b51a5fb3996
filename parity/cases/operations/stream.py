"""Turns IDs into text one at a time, as a server does while it generates."""

from collections.abc import Sequence
from typing import Any

from parity.cases.answer import Answer
from parity.cases.operations.base import Operation, TokenIds, with_options
from parity.cases.operations.decode import Decode
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, literal
from parity.sequences import first_difference
from parity.text import as_json

_ON_VLLM = """\
from vllm import SamplingParams
from vllm.v1.engine import EngineCoreRequest, detokenizer
params = SamplingParams(skip_special_tokens={skip}, stop={stop})
request = EngineCoreRequest(request_id="0", prompt_token_ids={prompt}, mm_features=None,
    sampling_params=params, pooling_params=None, arrival_time=0.0,
    lora_request=None, cache_salt=None, data_parallel_rank=None)
stream = detokenizer.{start}(tokenizer, request)
for token in {output}:
    if stream.update([token], False):
        break
print(ascii(stream.output_text))"""

_ON_TOKENIZERS = """\
from tokenizers.decoders import DecodeStream
stream = DecodeStream({prompt}, {skip})
print(ascii("".join(stream.step(tokenizer, token) or "" for token in {output})))"""


class Stream(Operation, frozen=True, tag="stream"):
    """The text of `output`, decoded one ID at a time after `prompt`."""

    prompt: TokenIds
    output: TokenIds
    skip_special_tokens: bool = True
    stop: list[str] = []
    slow: bool = False
    """Use vLLM's slow detokenizer, which its derender route and its other tokenizer modes use."""

    def unusual_options(self) -> dict[str, object]:
        return {"stop": self.stop, "slow": self.slow}

    def questions(self) -> list[Any]:
        # One-shot decoding, since DecodeStream shares the faults of the streams that it would judge.
        return [Decode(ids, self.skip_special_tokens) for ids in (self.prompt, self.prompt + self.output)]

    def right_answer(self, answers: Sequence[Answer]) -> Answer:
        before, whole = answers
        if before.text is None or whole.text is None:
            return Answer(error=before.error or whole.error)
        text = whole.text[first_difference(before.text, whole.text) :]
        end = min((text.find(stop) for stop in self.stop if stop in text), default=None)
        return Answer(text=text[:end])

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(stop=[], slow=False)
        shrinker.shorten("output")
        shrinker.shorten("prompt")

    def describe(self) -> str:
        head = f"stream {as_json(self.output)} after {as_json(self.prompt)}"
        return with_options(
            head, skip_special_tokens=self.skip_special_tokens, stop=self.stop, slow=self.slow
        )

    def snippet(self, library: Library) -> str | None:
        values = {"prompt": self.prompt, "output": self.output, "skip": self.skip_special_tokens}
        if library is Library.VLLM:
            start = "SlowIncrementalDetokenizer" if self.slow else "IncrementalDetokenizer.from_new_request"
            return _ON_VLLM.format(**values, stop=literal(self.stop), start=start)
        if library is Library.TOKENIZERS:
            return _ON_TOKENIZERS.format(**values)
        if library is Library.TRANSFORMERS:
            prompt, whole = (
                f"tokenizer.decode({ids}, skip_special_tokens={self.skip_special_tokens})"
                for ids in (self.prompt, self.prompt + self.output)
            )
            return f"print(ascii({prompt}), ascii({whole}))  # the prompt, and the whole"
        return None
