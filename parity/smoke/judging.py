"""Judges what the two engines consumed and produced."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from parity.backends import Recorded
from parity.backends.table import RUST_CORE
from parity.cases import Answer, Case, Decode, Stream
from parity.cases.suites import Suite
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence, metadata_evidence, mismatch_evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.evidence import ENGINE_AGREES
from parity.explain.example import example_of
from parity.fingerprints import Fingerprints
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.severity import Circumstances, Seen
from parity.smoke.engine import EngineRun, Generation, Prompt

_ENGINES_MODE = "hf"


@dataclass(frozen=True)
class Judge:
    """Fills in the outcome of one of the engine's cells."""

    session: Session
    front_end: str
    """The backend that runs the engine's vLLM without an engine."""
    run: EngineRun
    outcome: Outcome

    def judge(self, part: str, prompts: Sequence[Prompt]) -> None:
        run = self.run
        if (mode := self.session.target.load_options.tokenizer_mode) not in ("auto", _ENGINES_MODE):
            self.outcome.notes.append(f"the engine ran in the tokenizer mode {_ENGINES_MODE}, and not {mode}")
        self._judge_guards()
        if run.stopped is not None:
            return
        for prompt, generation in zip(prompts, run.stock[part], strict=True):
            self._judge_generation(prompt, generation)
        if not all(run.core_calls.get(kind) for kind in ("encode", "stream")):
            raise NotRunError("the second engine did not run on the Rust core")
        for stock, swapped in zip(run.stock[part], run.swapped[part], strict=True):
            self._judge_swap(stock, swapped)

    def _judge_guards(self) -> None:
        failed = (not self.run.damage_was_refused) + (self.run.stopped is not None)
        self.outcome.count_judged("guard", 2, failed)
        if not self.run.damage_was_refused:
            values: dict[str, object] = {"its digest was checked": False}
            self.outcome.evidence.append(_failure(Cause.UNKNOWN, "a damaged artifact was loaded", values))
        if self.run.stopped is not None:
            summary = "require_parity stopped the engine before generation"
            values = {"require_parity": self.run.stopped}
            found = _failure(Cause.WRONG_TOKENIZER_SERVED, summary, values)
            self.outcome.evidence.append(replace(found, fingerprints=Fingerprints.of(self.run.difference)))

    def _judge_generation(self, prompt: Prompt, made: Generation) -> None:
        self._compare_with_reference(prompt, Answer(made.prompt_ids))
        if not (made.ids and made.streamed_ids):
            self.outcome.not_run = "the engine returned no token IDs, so its text could not be checked"
            return
        whole = Stream(made.prompt_ids, made.ids)
        if made.text is None:
            self.outcome.notes.append(
                "a parser split the engine's reply to the chat, so its text was not checked"
            )
        else:
            self._compare_with_reference(whole, Answer(text=made.text))
            self._compare_with_reference(
                Stream(made.prompt_ids, made.streamed_ids), Answer(text=made.streamed_text)
            )
        on_core = comparison_with(self.session, self.session.sides.load(RUST_CORE))
        compare_suite(on_core, Suite([Decode(made.prompt_ids + made.ids, True), whole]), self.outcome)

    def _compare_with_reference(self, case: Case, answer: Answer) -> None:
        pair = Pair(self.session.sides.reference(), Recorded(self.run.info, [(case, answer)]))
        for mismatch in self.outcome.count(pair.ask_both([case] if pair.can(case) else [])):
            self.outcome.evidence += self._explained(pair, mismatch)

    def _explained(self, pair: Pair, mismatch: Mismatch) -> list[Evidence]:
        """The engine is gone, so causes are tried on its front end. That holds only if it answers alike."""
        session, case = self.session, mismatch.case
        options = msgspec.structs.replace(session.target.load_options, tokenizer_mode=_ENGINES_MODE)
        front_end = session.pool.load(self.front_end, session.files.model, options)
        if front_end.can(case) and case.agree(front_end.ask(case), mismatch.actual):
            on_front_end = Comparison(Pair(pair.reference, front_end), session.pool, options)
            return mismatch_evidence(on_front_end, [Mismatch(case, mismatch.expected, front_end.ask(case))])
        did = (
            "returned text that its token IDs do not decode to"
            if isinstance(case, Stream)
            else "used different prompt token IDs"
        )
        summary = f"the engine {did}, and vLLM's front end alone does not do the same"
        evidence = _failure(Cause.UNKNOWN, summary, {"case": case, "answer": mismatch.actual}, case.operation)
        example = example_of(Comparison(pair, session.pool, options), mismatch)
        return [replace(evidence, example=lambda: (evidence.diagnosis, example))]

    def _judge_swap(self, stock: Generation, swapped: Generation) -> None:
        same_output = (stock.ids, stock.streamed_ids) == (swapped.ids, swapped.streamed_ids)
        if stock.prompt_ids == swapped.prompt_ids and not same_output:
            # No tokenizer stands between a prompt's IDs and the output's, so this is no fault of one.
            self.outcome.not_run = (
                "two greedy runs on the same IDs gave different IDs, so the two tokenizers could not be "
                "compared. Leave out serve flags that compile, batch or speculate, and run it again"
            )
            return
        self.outcome.count_judged("generate", 1, stock != swapped)
        if stock != swapped:
            summary = "greedy output differs with the Rust core swapped in"
            values = {"stock": stock, "on the Rust core": swapped}
            self.outcome.evidence.append(_failure(Cause.IMPLEMENTATION_GAP, summary, values))


def _failure(cause: Cause, summary: str, values: dict[str, Any], key: str = "engine") -> Evidence:
    diagnosis = Diagnosis(cause, summary, "engine", key=key)
    return metadata_evidence(
        diagnosis, Circumstances(Seen.MISMATCH), msgspec.to_builtins(values), ENGINE_AGREES
    )
