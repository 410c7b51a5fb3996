"""Finds which of vLLM's parsers read a model's format, by running each on what the model would write."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import asdict, replace

from parity.backends import Loaded, Side
from parity.cases import Chat, Message, Reply
from parity.cases.contract import CALLS, PARTLY_REASONED, REASONING, Contract
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.suites.chat import QUESTION, assistant
from parity.compare.drift import words_lost
from parity.compare.inspected import InspectedModel
from parity.turns.messages import (
    END_THINK,
    REASONING_KEYS,
    THINK,
    answer_and_reasoning,
    calls_of,
    loses_a_call,
    reasoning_field_of,
)
from parity.turns.probes import probe_turns
from parity.turns.simulate import Simulator, simulator_of

Role = Literal["reasoning", "tool"]
Parsers = Mapping[Role, str]
_WIDELY_USED = (
    *("hermes", "qwen3", "deepseek_r1", "qwen3_coder", "qwen3_xml", "llama3_json", "mistral", "pythonic"),
    *("glm45", "deepseek_v3"),
)
"""Many parsers read the same format. Of those that read it equally well, these come first."""
_TOKENS_PER_DELTA = (None, 1, 3)
_WHY = "The moon is full."
_INLINE = assistant(f"{THINK}\n{_WHY}\n{END_THINK}\n\nAt noon.")


@dataclass(frozen=True)
class TrainedFormat:
    """Our probes, written as the template writes the calls and the reasoning that training had."""

    inspected: InspectedModel
    needed: dict[Role, SimulatedTurn]
    """For each kind of parser that training calls for, the plainest turn that it must read."""
    turns: list[SimulatedTurn]
    unwritten: list[Role]
    """Training had these, and the template does not show how the model writes them."""

    def _reply(self, turn: SimulatedTurn) -> Reply:
        return simulator_of(self.inspected).reply(turn)

    def is_read_by(self, side: Side, role: Role) -> bool:
        return _is_delivered(role, self.needed[role], side.ask(self._reply(self.needed[role])).message)

    def _tried(self, side: Loaded, parsers: Parsers, replies: list[Reply]) -> list[Message | None]:
        messages: list[Message | None] | None = side.call("replies_with", parsers, list(map(asdict, replies)))
        return messages or [None] * len(replies)

    def readers(self, side: Loaded, role: Role, beside: Parsers) -> Iterator[str]:
        """Yields the parsers that read the role's plainest turn, together with those `beside` them."""
        names, turn = side.call("parser_names")[role], self.needed[role]
        for name in dict.fromkeys([*(each for each in _WIDELY_USED if each in names), *names]):
            (message,) = self._tried(side, {**beside, role: name}, [self._reply(turn)])
            if _is_delivered(role, turn, message):
                yield name

    def _flaws(self, side: Loaded, parsers: Parsers) -> int:
        """Counts the replies, whole and streamed, that are not exactly what the model wrote."""
        turns = [each for each in self.turns if "tool" in parsers or not each.tools]
        asked = [(turn, size) for turn in turns for size in _TOKENS_PER_DELTA]
        replies = [replace(self._reply(turn), tokens_per_delta=size) for turn, size in asked]
        received = zip(asked, self._tried(side, parsers, replies), strict=True)
        return sum(not _is_exact(turn, message) for (turn, _), message in received)

    def _ranked(self, side: Loaded, role: Role, beside: Parsers) -> Iterator[Parsers]:
        """Yields the best first. A flawless one is yielded at once, since each trial takes time."""
        flawed: list[tuple[int, Parsers]] = []
        for name in self.readers(side, role, beside):
            if flaws := self._flaws(side, parsers := {**beside, role: name}):
                flawed.append((flaws, parsers))
            else:
                yield parsers
        yield from (parsers for _, parsers in sorted(flawed, key=lambda each: each[0]))

    def best_parsers(self, side: Loaded) -> Parsers:
        """Returns parsers that work together. A role is missing if none reads it."""
        first: Parsers = {}
        for beside in self._ranked(side, "reasoning", {}) if "reasoning" in self.needed else ():
            first = first or beside
            if "tool" not in self.needed:
                break
            if both := next(self._ranked(side, "tool", beside), None):
                return both
            if beside is first and not any(self.readers(side, "tool", {})):
                return first
        return first or (next(self._ranked(side, "tool", {}), {}) if "tool" in self.needed else {})


def _is_delivered(role: Role, turn: SimulatedTurn, message: Message | None) -> bool:
    if message is None:
        return False
    if role == "tool":
        meant, calls = calls_of(turn.meant), calls_of(message)
        return len(meant) == len(calls) and not loses_a_call(meant, calls)
    lost = words_lost(turn.reasoning, reasoning_field_of(message))
    return not (lost or words_lost(turn.answer, answer_and_reasoning(message)[0]))


def _is_exact(turn: SimulatedTurn, message: Message | None) -> bool:
    if message is None or calls_of(message) != calls_of(turn.meant):
        return False
    return answer_and_reasoning(message) == (turn.answer, turn.reasoning)


def with_inline_reasoning(
    simulator: Simulator, contract: Contract, turns: list[SimulatedTurn]
) -> list[SimulatedTurn]:
    """Adds a turn if the template knows nothing of reasoning, and the answers hold the tags themselves."""
    if "content" not in contract.values_of(REASONING) or any(each.reasoning for each in turns):
        return turns
    inline = simulator.script.turn(Chat([QUESTION], template_kwargs=contract.arguments), _INLINE, [])
    return [*turns, *filter(None, [inline])]


def _with_reasoned_call(simulator: Simulator, turns: list[SimulatedTurn]) -> list[SimulatedTurn]:
    """Adds turns that reason if the template shows how only before a call, as Gemma 4's does."""
    call = next((each for each in turns if calls_of(each.meant)), None)
    if call is None or any(each.reasoning for each in turns):
        return turns
    reasoned = simulator.script.turn(call.prompt, call.meant | dict.fromkeys(REASONING_KEYS, _WHY), call.then)
    if not (reasoned and reasoned.reasoning and reasoned.written.endswith(call.written)):
        return turns
    thought = reasoned.written.removesuffix(call.written)
    return [*turns, replace(turns[0], written=thought + turns[0].written, reasoning=_WHY), reasoned]


def likely_turns(turns: list[SimulatedTurn], contract: Contract) -> list[SimulatedTurn]:
    """A model that always reasons writes no answer without that, and a parser may count on it."""
    always_reasons = contract.had(REASONING) == "always" and not contract.values_of(PARTLY_REASONED)
    reasoned = [each for each in turns if each.reasoning]
    return reasoned if always_reasons and reasoned else turns


def trained_format(inspected: InspectedModel, contract: Contract) -> TrainedFormat:
    simulator = simulator_of(inspected)
    roles: dict[Role, str] = {"reasoning": REASONING, "tool": CALLS}
    had = [role for role, trait in roles.items() if contract.values_of(trait)]
    probes = [each for each in probe_turns(simulator) if not (each.variation or each.is_guess)] if had else []
    turns = [
        each
        for each in _with_reasoned_call(simulator, with_inline_reasoning(simulator, contract, probes))
        if ("tool" in had or not each.tools) and ("reasoning" in had or not each.reasoning)
    ]
    likely = likely_turns(turns, contract)
    shown: dict[Role, list[SimulatedTurn]] = {
        "reasoning": [each for each in turns if each.reasoning and not each.tools],
        "tool": [each for each in (*likely, *turns) if calls_of(each.meant)],
    }
    needed = {role: shown[role][0] for role in had if shown[role]}
    return TrainedFormat(inspected, needed, likely, [role for role in had if role not in needed])
