"""Judges what the engine consumed and produced, for each of the three modes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from parity.backends import BackendInfo, Side
from parity.backends.spec import ENGINE
from parity.cases import Answer, Case, Decode, Encode, Stream, TokenPrompt
from parity.cases.suites import Suite
from parity.cases.types import case_key
from parity.compare import Pair
from parity.explain import Scene, metadata_evidence
from parity.explain.scene import Diagnosis
from parity.memo import once
from parity.records import MODES, build_frames, generation_prompts
from parity.run.cells import CellKey, Cells
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.smoke.engine import EngineOptions, EngineRun, Generation, Prompt, run_engines

_PREFIX = "smoke:"


class _Observed(Side):
    """What the engine did. It is gone by now, so counterfactuals go to vLLM's front end."""

    def __init__(self, front_end: Side, seen: Sequence[tuple[Case, Answer]]) -> None:
        super().__init__(
            BackendInfo(ENGINE, front_end.info.operations, front_end.info.versions), front_end.model
        )
        self._front_end = front_end
        self._seen = {case_key(case): answer for case, answer in seen}

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return [self._seen.get(case_key(case)) or self._front_end.ask(case) for case in cases]


class SmokeCells(Cells):
    def __init__(self, session: Session, engine: EngineOptions, **options: bool) -> None:
        super().__init__(session, **options)
        self._engine = engine

    @once
    def plan(self) -> list[CellKey]:
        return [*super().plan(), *((_PREFIX + mode, ENGINE) for mode in MODES)]

    @once
    def _prompts(self, mode: str) -> list[TokenPrompt | Encode]:
        """The first group's, by the `ids` route and by the legacy `text` route."""
        suite, encode = self.session.suite(mode), self.session.subject().side.encode
        layout, profile = suite.layout, suite.profile
        assert layout is not None and profile is not None
        by_route = partial(
            generation_prompts, layout, profile, build_frames(layout, profile, encode), encode=encode
        )
        return [
            *(TokenPrompt(each.ids) for each in by_route("ids")[:2]),
            Encode(by_route("text")[0].text, True),
        ]

    @once
    def _engine_run(self) -> EngineRun:
        self.session.profile()
        prompts: dict[str, list[Prompt]] = {
            mode: [case.ids if isinstance(case, TokenPrompt) else case.text for case in self._prompts(mode)]
            for mode in MODES
        }
        seams = [prompt for each in prompts.values() for prompt in each if isinstance(prompt, str)]
        return run_engines(self.session, self._engine, prompts, seams)

    def fill(self, suite: str, backend: str, outcome: Outcome) -> None:
        if backend != ENGINE:
            super().fill(suite, backend, outcome)
            return
        run, mode = self._engine_run(), suite.removeprefix(_PREFIX)
        outcome.answered_by, outcome.hardware = run.info, run.hardware
        outcome.operations["guard"] += 2
        if not run.damage_was_refused:
            _fail(outcome, "unknown", "a damaged artifact was loaded", {"its digest": "was not checked"})
        if run.stopped is not None:
            summary = "require_parity stopped the engine before generation"
            _fail(outcome, "wrong-tokenizer-served", summary, {"require_parity": run.stopped})
            return
        self._judge_engine(self._prompts(mode), run.stock[mode], outcome)
        for stock, swapped in zip(run.stock[mode], run.swapped[mode], strict=True):
            outcome.operations["generate"] += 1
            if stock != swapped:
                summary = "greedy output differs with the Rust core swapped in"
                _fail(outcome, "implementation-gap", summary, {"stock": stock, "on the Rust core": swapped})

    def _judge_engine(
        self, prompts: list[TokenPrompt | Encode], generations: list[Generation], outcome: Outcome
    ) -> None:
        session = self.session
        consumed: list[tuple[Case, Answer]] = [
            (case, Answer(each.prompt_ids)) for case, each in zip(prompts, generations, strict=True)
        ]
        whole: list[tuple[Case, Answer]] = [
            (Stream(each.prompt_ids, each.ids), Answer(text=each.text)) for each in generations
        ]
        streamed: list[tuple[Case, Answer]] = [
            (Stream(each.prompt_ids, each.streamed_ids), Answer(text=each.streamed_text))
            for each in generations
        ]
        front_end = session.load(self._engine.backend("vllm"))
        for seen in (consumed + whole, streamed):
            scene = Scene(
                Pair(session.reference(), _Observed(front_end, seen)), session.pool, self.target.load_options
            )
            self.compare(scene, Suite([case for case, _ in seen]), outcome)
        decoded: list[Case] = [Decode(each.prompt_ids + each.ids, True) for each in generations]
        self.compare(self.scene(session.load("rust")), Suite(decoded + [case for case, _ in whole]), outcome)


def _fail(outcome: Outcome, cause: str, summary: str, values: dict[str, Any]) -> None:
    outcome.evidence.append(
        metadata_evidence(Diagnosis(cause, summary, "engine", key="engine"), "error", values)
    )
