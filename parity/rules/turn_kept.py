"""In a multi-turn chat, each prompt starts with the token IDs of the last prompt and its answer.

Why it matters: Otherwise reinforcement learning trains on a history that the model never saw, and a server's
prefix cache misses. If a call or an answer vanishes with a parser that you chose, that is an error.

Example: Qwen3's template drops the reasoning of earlier turns. SmolLM3's does not write `tool_calls`, so with
a tool parser each call vanishes from the next prompt.

Fix: Build each prompt by appending to the IDs of the last prompt and its output, or change the template.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Message
from parity.cases.simulated_turn import SimulatedTurn
from parity.causes import Cause
from parity.compare.drift import TOKENS_OF_CONTEXT, Drift, Effect, words_lost
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.rules.reply_delivered import loses_answer
from parity.rules.rule import Rule
from parity.sequences import first_difference
from parity.severity import Seen
from parity.turns.messages import END_THINK, calls_of, reasoning_field_of
from parity.turns.simulate import Simulation, Simulator, simulator_of, weighed

_KEEP_IDS = Cause.TURN_DRIFT.fix


def _lost(summary: str, fix: str) -> Violation:
    return Violation(summary, cause=Cause.TEMPLATE_DROPS_CONTENT, fix=fix, seen=Seen.LOST_ANSWER)


_BREAKS = {
    "call-dropped": _lost(
        "a tool call vanishes from the next prompt, since the template does not write out `tool_calls`",
        "Serve a template that writes `tool_calls` as the model does (--chat-template), "
        "or drop the tool parser and send the call back as text.",
    ),
    "answer-dropped": _lost(
        "an answer vanishes from the next prompt",
        "Fix the chat template, so that it keeps the assistant's earlier answers.",
    ),
    "next-refused": _lost(
        "the next request is refused when it holds the message that the parser made",
        "Serve the template that goes with this parser (--chat-template).",
    ),
    "retokenized": Violation(
        "the next prompt has the same text, tokenized differently",
        cause=Cause.RETOKENIZATION_DRIFT,
        fix=Cause.RETOKENIZATION_DRIFT.fix,
        stage="model",
    ),
    "reasoning-unread": Violation(
        "the parser takes reasoning out of the content, and the template does not put it back",
        fix=f"Serve with no reasoning parser, or a template that writes `reasoning`. Or: {_KEEP_IDS}",
    ),
    "reasoning-dropped": Violation("the template drops earlier reasoning from the next prompt"),
    "opening-dropped": Violation(
        "an empty think block, or another opening of the answer, is dropped from the next prompt"
    ),
    "tools-move": Violation("the template moves the tools to the last user turn"),
    "system-moves": Violation("the template moves or drops the system message when a turn is added"),
    "history-rewritten": Violation("the template renders earlier turns differently when a turn is added"),
    "answer-rewritten": Violation("the template renders an answer differently once another turn follows"),
    "reshaped": Violation(
        "the server hands the template an answer or a call in a different format than the model wrote"
    ),
    "no-call-id": Violation("a call gains an `id` that the model did not write"),
    "compact-json": Violation("a call in compact JSON is written back with spaces"),
    "number": Violation("a number such as 1.50 in a call is written back as 1.5"),
    "escape": Violation("an escape such as \\u00fc in a call is written back as the character"),
    "text-before": Violation("text before a call is not written back as the model wrote it"),
    "text-after": Violation("text after a call is not written back as the model wrote it"),
}

_Reason = tuple[str, str | None]
"""A key of `_BREAKS`, and its proof."""


def _breaks_history(inspected: InspectedModel, turn: SimulatedTurn) -> Iterator[Verdict]:
    simulator = simulator_of(inspected)
    simulated = simulator.simulate(turn)
    if simulated is None or simulated.is_refused:
        yield NotCompared("the conversation is refused")
    elif simulated.next_prompt.is_refusal:
        sides, values = {"next": simulated.next_prompt}, {"sent back": simulated.sent_back}
        yield weighed(replace(_BREAKS["next-refused"], key="next-refused", sides=sides, values=values), turn)
    elif (drift := simulated.drift) is None:
        yield Agreed()
    elif not loses_answer(inspected, turn):
        history = simulated.prompt + simulated.output
        kept = f"The next prompt keeps {drift.position:,} of {len(history):,} tokens"
        sides = {"prompt and output": Answer(history), "next prompt": Answer(simulated.next_prompt.ids)}
        for key, proof in _Break(simulator, turn, simulated, drift).reasons():
            summary = f"{_BREAKS[key].summary}. {kept}: the history {drift.effect}"
            found = replace(_BREAKS[key], summary=summary, key=key, sides=sides, values=drift.values)
            yield weighed(replace(found, proof=proof), turn, simulated.by_parser)


class _Break:
    """Names why the next prompt does not keep a turn, by simulating it again with one thing changed."""

    def __init__(
        self, simulator: Simulator, turn: SimulatedTurn, simulated: Simulation, drift: Drift
    ) -> None:
        self.simulator, self.script = simulator, simulator.script
        self.turn, self.simulated, self.drift = turn, simulated, drift

    def _holds_further(self, tried: Simulation | None) -> bool:
        """Tells whether another turn is kept whole or, if this one broke in its prompt, to its output."""
        if tried is None or tried.next_prompt.ids is None:
            return False
        return tried.drift is None or (self.simulated.in_prompt and not tried.in_prompt)

    def reasons(self) -> list[_Reason]:
        if self.drift.effect is Effect.RETOKENIZED:
            return [("retokenized", "both decode to the same text")]
        if self.turn.variation:
            return self._by_variation()
        start = max(0, min(self.drift.position, len(self.simulated.prompt)) - TOKENS_OF_CONTEXT)
        retold = self.script.decode((self.simulated.next_prompt.ids or [])[start:])
        losses = list(self._losses(retold)) if self.drift.effect is Effect.LOST else []
        if self.simulated.in_prompt:
            return [*losses, self._why_prompt_changes()]
        return losses or [self._why_answer_changes(retold)]

    def _by_variation(self) -> list[_Reason]:
        turn = self.turn
        plain = self.simulator.simulate(replace(turn, written=turn.unvaried, answer="", variation=""))
        if self._holds_further(plain):
            return [(turn.variation, "formatted as the template formats it, the call is kept")]
        if (
            plain
            and plain.drift
            and not self.simulated.in_prompt
            and self.drift.position < plain.drift.position
        ):
            return [(turn.variation, "formatted as the template formats it, more of the call is kept")]
        return []  # The turn that it varies shows the same break.

    def _is_kept_as_text(self) -> bool:
        as_text: Message = {"role": "assistant", "content": self.script.without_stop(self.turn.written)[0]}
        return self._holds_further(self.simulator.simulate(replace(self.turn, meant=as_text), as_text))

    def _losses(self, retold: str) -> Iterator[_Reason]:
        turn, sent_back = self.turn, self.simulated.sent_back
        if any(words_lost(call.text, retold) for call in calls_of(turn.meant)):
            yield "call-dropped", "sent back as text, the call is kept" if self._is_kept_as_text() else None
        elif words_lost(turn.answer, retold):
            yield "answer-dropped", None
        # A short thought may share all its words with the answer, so the break's own count is asked too.
        if turn.reasoning and (
            words_lost(turn.reasoning, retold) or not words_lost(" ".join(self.drift.lost), turn.reasoning)
        ):
            if sent_back is not turn.meant and reasoning_field_of(sent_back) and self._is_kept_as_text():
                yield "reasoning-unread", "left in the content, the reasoning is kept"
            else:
                yield "reasoning-dropped", "as the last message, the same answer keeps its reasoning"

    def _why_answer_changes(self, retold: str) -> _Reason:
        if END_THINK in self.turn.written and END_THINK not in retold:
            return "opening-dropped", "as the last message, the same answer keeps its think block"
        reference = Simulator(self.script, self.script.inspected.reference)
        if self.simulator.side is not reference.side and self._holds_further(reference.simulate(self.turn)):
            return "reshaped", "given the message as training holds it, the reference keeps the turn"
        return "answer-rewritten", None

    def _why_prompt_changes(self) -> _Reason:
        turn, simulated, position = self.turn, self.simulated, self.drift.position
        closed = self.simulator.side.ask(replace(turn.prompt, add_generation_prompt=False)).ids
        if closed and position >= first_difference(closed, simulated.prompt):
            return "opening-dropped", "everything before the generation prompt is kept"
        unbriefed = replace(turn, messages=[each for each in turn.messages if each.get("role") != "system"])
        for key, what, plainer in (
            ("tools-move", "tools", replace(turn, tools=None)),
            ("system-moves", "the system message", unbriefed),
            ("tools-move", "tools and the system message", replace(unbriefed, tools=None)),
        ):
            if plainer != turn and self._holds_further(self.simulator.simulate(plainer, simulated.sent_back)):
                return key, f"without {what}, the last prompt is kept"
        lost_text = self.script.decode(simulated.prompt[position:])
        is_reasoning = self.drift.effect is Effect.LOST and END_THINK in lost_text
        return "reasoning-dropped" if is_reasoning else "history-rewritten", None


RULE = Rule(
    "turn-kept",
    Cause.TURN_DRIFT,
    "chat template",
    _KEEP_IDS,
    _breaks_history,
    takes=(SimulatedTurn,),
    seen=Seen.DRIFT,
)
