"""A pipeline run in this process. It serves to try out explanations, and is never a backend under test."""

import threading
from collections.abc import Sequence

from parity.backends.side import BackendInfo, Side
from parity.cases import Answer, Case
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
                    answers.append(case.answer_with(self._pipeline))
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # `tokenizers` raises plain Exception, or panics.
                answers.append(Answer(error=str(error)))
        return answers
