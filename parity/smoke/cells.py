"""Plans the smoke run: a check, and then a cell on the engine for each of the three modes and for a chat."""

from dataclasses import dataclass
from functools import partial

from parity.backends.table import ENGINE, VLLM
from parity.cases import Chat, Encode, TokenPrompt
from parity.memo import once
from parity.records import MODES, build_frames, generation_prompts
from parity.run.check import plan_check
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.session import Session
from parity.smoke.engine import EngineOptions, EngineRun, Prompt, run_engines
from parity.smoke.judging import Judge

_CHAT = "chat"
PARTS = (*MODES, _CHAT)
_MESSAGES = [
    {"role": "user", "content": "When is high tide in Sète?"},
    {"role": "assistant", "content": "At 14:05."},
    {"role": "user", "content": "And low tide? 潮 🌊"},
]


def plan_smoke(engine: EngineOptions, session: Session) -> list[PlannedCell]:
    return [*plan_check(session), *(_EngineCell(f"smoke:{part}", ENGINE, part, engine) for part in PARTS)]


@once
def _prompts(session: Session, part: str) -> list[Prompt]:
    """Returns a chat, or a mode's first generation prompts by the `ids` route and the legacy `text` route."""
    if part == _CHAT:
        chat = Chat(_MESSAGES)
        has_template = session.sides.inspected().facts.chat_templates
        return [chat] if has_template and session.sides.inspected().side.ask(chat).ids else []
    suite, encode = session.suites.build(part), session.sides.inspected().side.encode
    layout, profile = suite.layout, suite.profile
    assert layout is not None and profile is not None
    by_route = partial(
        generation_prompts, layout, profile, build_frames(layout, profile, encode), encode=encode
    )
    return [*(TokenPrompt(each.ids) for each in by_route("ids")[:2]), Encode(by_route("text")[0].text, True)]


@once
def _engine_run(session: Session, engine: EngineOptions) -> EngineRun:
    session.sides.profile()
    return run_engines(session, engine, {part: _prompts(session, part) for part in PARTS})


@dataclass(frozen=True)
class _EngineCell(PlannedCell):
    part: str
    engine: EngineOptions

    def run(self, session: Session, outcome: Outcome) -> None:
        run, prompts = _engine_run(session, self.engine), _prompts(session, self.part)
        outcome.backends[self.backend], outcome.hardware = run.info, run.hardware
        if prompts:
            Judge(session, self.engine.backend(VLLM), run, outcome).judge(self.part, prompts)
        else:
            outcome.not_applicable = "the model has no chat template that renders a plain chat"
