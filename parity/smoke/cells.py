"""Judges what the engine consumed and produced, for each of the three modes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from parity.backends import BackendInfo, Side
from parity.backends.table import ENGINE, RUST_CORE, VLLM
from parity.cases import Answer, Case, Decode, Encode, Stream, TokenPrompt, case_key
from parity.cases.suites import Suite
from parity.causes import Cause
from parity.compare import Pair
from parity.explain import Comparison, metadata_evidence
from parity.explain.diagnosis import Diagnosis
from parity.memo import once
from parity.records import MODES, build_frames, generation_prompts
from parity.run.check import plan_check
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.session import Session
from parity.severity import Circumstances, Seen
from parity.smoke.engine import EngineOptions, EngineRun, Generation, Prompt, run_engines


class _Observed(Side):
    """Answers as the engine did. The engine is gone by now, so new cases go to vLLM's front end."""

    def __init__(self, front_end: Side, seen: Sequence[tuple[Case, Answer]]) -> None:
        super().__init__(
            BackendInfo(ENGINE, front_end.info.operations, front_end.info.versions), front_end.model
        )
        self._front_end = front_end
        self._seen = {case_key(case): answer for case, answer in seen}

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return [self._seen.get(case_key(case)) or self._front_end.ask(case) for case in cases]


def plan_smoke(engine: EngineOptions, session: Session) -> list[PlannedCell]:
    return [*plan_check(session), *(_EngineCell(f"smoke:{mode}", ENGINE, mode, engine) for mode in MODES)]


@once
def _prompts(session: Session, mode: str) -> list[TokenPrompt | Encode]:
    """Returns the first group's generation prompts, by the `ids` route and by the legacy `text` route."""
    suite, encode = session.suite(mode), session.inspected().side.encode
    layout, profile = suite.layout, suite.profile
    assert layout is not None and profile is not None
    by_route = partial(
        generation_prompts, layout, profile, build_frames(layout, profile, encode), encode=encode
    )
    return [*(TokenPrompt(each.ids) for each in by_route("ids")[:2]), Encode(by_route("text")[0].text, True)]


@once
def _engine_run(session: Session, engine: EngineOptions) -> EngineRun:
    session.profile()
    prompts: dict[str, list[Prompt]] = {
        mode: [case.ids if isinstance(case, TokenPrompt) else case.text for case in _prompts(session, mode)]
        for mode in MODES
    }
    texts = [prompt for each in prompts.values() for prompt in each if isinstance(prompt, str)]
    return run_engines(session, engine, prompts, texts)


@dataclass(frozen=True)
class _EngineCell(PlannedCell):
    mode: str
    engine: EngineOptions

    def run(self, session: Session, outcome: Outcome) -> None:
        run = _engine_run(session, self.engine)
        outcome.backends[self.backend], outcome.hardware = run.info, run.hardware
        outcome.operations["guard"] += 2
        if not run.damage_was_refused:
            _fail(outcome, Cause.UNKNOWN, "a damaged artifact was loaded", {"its digest": "was not checked"})
        if run.stopped is not None:
            summary = "require_parity stopped the engine before generation"
            _fail(outcome, Cause.WRONG_TOKENIZER_SERVED, summary, {"require_parity": run.stopped})
            return
        self._judge_generations(session, run.stock[self.mode], outcome)
        for stock, swapped in zip(run.stock[self.mode], run.swapped[self.mode], strict=True):
            outcome.operations["generate"] += 1
            if stock != swapped:
                summary = "greedy output differs with the Rust core swapped in"
                _fail(
                    outcome, Cause.IMPLEMENTATION_GAP, summary, {"stock": stock, "on the Rust core": swapped}
                )

    def _judge_generations(self, session: Session, generations: list[Generation], outcome: Outcome) -> None:
        consumed: list[tuple[Case, Answer]] = [
            (case, Answer(each.prompt_ids))
            for case, each in zip(_prompts(session, self.mode), generations, strict=True)
        ]
        whole: list[tuple[Case, Answer]] = [
            (Stream(each.prompt_ids, each.ids), Answer(text=each.text)) for each in generations
        ]
        streamed: list[tuple[Case, Answer]] = [
            (Stream(each.prompt_ids, each.streamed_ids), Answer(text=each.streamed_text))
            for each in generations
        ]
        front_end = session.load(self.engine.backend(VLLM))
        for seen in (consumed + whole, streamed):
            pair = Pair(session.reference(), _Observed(front_end, seen))
            comparison = Comparison(pair, session.pool, session.target.load_options)
            compare_suite(comparison, Suite([case for case, _ in seen]), outcome)
        decoded: list[Case] = [Decode(each.prompt_ids + each.ids, True) for each in generations]
        on_core = comparison_with(session, session.load(RUST_CORE))
        compare_suite(on_core, Suite(decoded + [case for case, _ in whole]), outcome)


def _fail(outcome: Outcome, cause: Cause, summary: str, values: dict[str, Any]) -> None:
    diagnosis = Diagnosis(cause, summary, "engine", key="engine")
    outcome.evidence.append(metadata_evidence(diagnosis, Circumstances(Seen.MISMATCH), values))
