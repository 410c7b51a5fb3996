"""A pipeline run in this process. It serves to try out explanations, and is never a backend under test."""

import threading
from collections.abc import Sequence

from parity.backends.side import BackendInfo, Side
from parity.cases import Answer, Batch, Case, Decode, Encode
from parity.models.pipeline import Pipeline

_OPERATIONS = ["encode", "encode:split-special", "encode:pair", "encode:truncate", "batch"]
_OPERATIONS += ["decode", "decode:skip-special"]
_lock = threading.Lock()  # Splitting special tokens is a switch on a shared object.


class Local(Side):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(BackendInfo("pipeline", _OPERATIONS, reads="tokenizer.json"))
        self._pipeline = pipeline

    def pipeline(self) -> Pipeline:
        return self._pipeline

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        answers = []
        for case in cases:
            try:
                with _lock:
                    answers.append(self._run(case))
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # `tokenizers` raises plain Exception, or panics.
                answers.append(Answer(error=str(error)))
        return answers

    def _run(self, case: Case) -> Answer:
        pipeline = self._pipeline
        if isinstance(case, Decode):
            return Answer(text=pipeline.tokenizer.decode(case.ids, case.skip_special_tokens))
        if isinstance(case, Batch):
            rows = pipeline.tokenizer.encode_batch_fast(case.texts, add_special_tokens=False)
            return Answer([token for row in rows for token in row.ids])
        assert isinstance(case, Encode)
        if case.truncate is not None:
            keep_end = {
                "direction": "Left",
                "max_length": case.truncate,
                "strategy": "LongestFirst",
                "stride": 0,
            }
            pipeline = pipeline.replacing(truncation=keep_end)
        tokenizer = pipeline.tokenizer
        tokenizer.encode_special_tokens = case.split_special_tokens
        try:
            return Answer(
                tokenizer.encode(case.text, case.pair, add_special_tokens=case.add_special_tokens).ids
            )
        finally:
            tokenizer.encode_special_tokens = False
