"""The turns of the built-in suite: the template's own answers, and the ways in which models vary them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from parity.cases import Chat, Message
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.suites.chat import BRIEF, QUESTION, assistant, user
from parity.turns.messages import END_THINK, REASONING_KEYS, THINK
from parity.turns.simulate import Simulator

# Its keys are in the order that servers restore, so that the two forms of a chat render alike.
_TOOL = {
    "type": "function",
    "function": {
        "name": "book_berth",
        "description": "Books a berth in a harbour",
        "parameters": {
            "type": "object",
            "properties": {
                "harbour": {"type": "string"},
                "draught": {"type": "number"},
                "overnight": {"type": "boolean"},
            },
            "required": ["harbour"],
        },
    },
}
_ANSWER, _REASONING = "Around 14:05, says Süderoog's gauge 🌊", "Yesterday it peaked fifty minutes earlier."
_ARGUMENTS: tuple[dict[str, Any], ...] = (
    {"harbour": "Büsum", "draught": 1.5, "overnight": False},
    {"harbour": "Cuxhaven"},
)
_CALL_IDS = ("a1b2c3d4e", "f5g6h7i8j")  # Mistral's template demands nine letters or digits.
_THOUGHT = f"{THINK}\n{_REASONING}\n{END_THINK}\n\n"
_ASIDE = "One moment please."
NEXT_CONTENT = "zq0jx"
"""The content of the message that follows an answer. No template writes it."""
_NEXT_QUESTION = [user(NEXT_CONTENT)]


def _calls_and_results(count: int) -> tuple[Message, list[Message]]:
    """Returns a message with this many calls, and their results."""
    calls: list[dict[str, Any]] = [
        {"id": call_id, "type": "function", "function": {"name": "book_berth", "arguments": arguments}}
        for call_id, arguments in zip(_CALL_IDS[:count], _ARGUMENTS, strict=False)
    ]
    results = [{"role": "tool", "content": NEXT_CONTENT, "tool_call_id": each["id"]} for each in calls]
    return assistant("") | {"tool_calls": calls}, results


def probe_turns(simulator: Simulator) -> Iterator[SimulatedTurn]:
    """Yields the plainest turns first, since a fault's first turn is the one that is shown."""
    for number, mode in enumerate(simulator.script.modes(Chat([QUESTION]), simulator.side)):
        turns = _Probes(simulator, mode).turns()
        yield from (replace(each, is_likely=False) for each in turns) if number else turns


class _Probes:
    def __init__(self, simulator: Simulator, prompt: Chat) -> None:
        self._script, self._simulator, self._prompt = simulator.script, simulator, prompt
        self._with_tool = replace(prompt, tools=[_TOOL])
        self._opened = (self._script.render(prompt) or "").rstrip()
        self._template = self._script.inspected.facts.template_for() or ""
        self._reasoning_key = self._find_reasoning_key()

    def _find_reasoning_key(self) -> str | None:
        """Returns the key from which the template takes reasoning. That is `content` for inline tags."""
        if self._opened.endswith(END_THINK):
            return None
        for key in REASONING_KEYS:
            turn = self._script.turn(self._prompt, assistant(_ANSWER) | {key: _REASONING}, _NEXT_QUESTION)
            if turn and turn.reasoning:
                return key
        has_tags = any(token.content == END_THINK for token in self._script.inspected.facts.added_tokens)
        return "content" if has_tags or THINK in self._template or END_THINK in self._template else None

    def _turn(self, prompt: Chat, meant: Message, then: list[Message], reasons: bool) -> SimulatedTurn | None:
        key = self._reasoning_key if reasons else None
        if key is not None:
            meant = meant | {key: _THOUGHT + meant["content"] if key == "content" else _REASONING}
        turn = self._script.turn(prompt, meant, then)
        if turn is None:
            return None
        if key is not None and not turn.reasoning:  # The template strips it even from a last message.
            thought = _THOUGHT.removeprefix(f"{THINK}\n") if self._opened.endswith(THINK) else _THOUGHT
            turn = replace(turn, written=thought + turn.written.lstrip(), reasoning=_REASONING)
        # A model that is asked to reason does, so its parser may take an answer alone for reasoning.
        is_asked_to = self._reasoning_key is not None and "think" in self._template
        is_answer_alone = not reasons and END_THINK not in turn.written
        if is_asked_to and is_answer_alone and "reasoning" in self._simulator.parsers:
            return None
        return self._script.with_calls_shown(turn, self._simulator.reads_calls)

    def turns(self) -> Iterator[SimulatedTurn]:
        briefed = replace(self._prompt, messages=[BRIEF, QUESTION])
        reasons, answer = self._reasoning_key is not None, assistant(_ANSWER)
        turns = [self._turn(prompt, answer, _NEXT_QUESTION, False) for prompt in (self._prompt, briefed)]
        turns += [self._turn(self._prompt, answer, _NEXT_QUESTION, True)] if reasons else []
        if "tool" in self._simulator.parsers or self._script.renders_otherwise(self._with_tool, self._prompt):
            turns.append(self._turn(self._with_tool, answer, _NEXT_QUESTION, False))
            turns += [self._call(1, False)] if reasons else []
            if call := self._call(1, reasons):
                turns += [call, self._call(2, reasons), *self._variations(call)]
        yield from filter(None, turns)

    def _call(self, count: int, reasons: bool) -> SimulatedTurn | None:
        turn = self._turn(self._with_tool, *_calls_and_results(count), reasons)
        # A template that shows one call alone belongs to a model that writes one.
        is_whole = turn and _ARGUMENTS[count - 1]["harbour"] in _unescaped(turn.written)
        return turn if is_whole else None

    def _variations(self, call: SimulatedTurn) -> Iterator[SimulatedTurn]:
        thought, end, rest = call.written.rpartition(END_THINK)
        body, stop = self._script.without_stop(rest)
        space = body[: len(body) - len(body.lstrip())]
        spellings = {"no-call-id": re.sub(rf',\s*"id":\s*"{_CALL_IDS[0]}"', "", body)}
        if "tool" in self._simulator.parsers:
            spellings |= {
                "compact-json": body.replace('": ', '":').replace(', "', ',"'),
                "number": body.replace("1.5", "1.50"),
                "escape": body.replace('"Büsum"', json.dumps("Büsum")),
                "text-before": f"{space}{_ASIDE}{body.lstrip()}",
                "text-after": f"{body}\n{_ASIDE}",
            }
        for name, spelling in spellings.items():
            if spelling != body:
                varied = replace(
                    call, written=thought + end + spelling + stop, variation=name, unvaried=call.written
                )
                # Many models never write text beside a call, and their parsers do not expect any.
                yield replace(varied, answer=_ASIDE, is_likely=False) if _ASIDE in spelling else varied


def _unescaped(text: str) -> str:
    return text.replace(json.dumps("ü").strip('"'), "ü")
