"""Works out from a model's own template what the model writes for a given message."""

import json
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, Decode, Message
from parity.cases.simulated_turn import SimulatedTurn
from parity.compare.drift import words_lost
from parity.compare.inspected import InspectedModel
from parity.compare.special_text import any_of
from parity.sequences import first_difference
from parity.turns.messages import END_THINK, THINK, Call, answer_and_reasoning, calls_of

_HALF_A_TAG = re.compile(r"<[^<>\s]*\Z")
_ANCHOR_LENGTH = 40


def _call_as_json(call: Call, key: str = "arguments") -> str:
    return json.dumps({"name": call.name, key: call.arguments}, ensure_ascii=False)


def _call_as_python(call: Call) -> str:
    named = call.arguments.items() if isinstance(call.arguments, dict) else ()
    return f"{call.name}({', '.join(f'{name}={value!r}' for name, value in named)})"


_COMMON_FORMATS: tuple[Callable[[list[Call]], str], ...] = (
    lambda calls: "\n".join(f"<tool_call>\n{_call_as_json(each)}\n</tool_call>" for each in calls),
    lambda calls: "; ".join(_call_as_json(each, "parameters") for each in calls),
    lambda calls: f"[TOOL_CALLS] [{', '.join(map(_call_as_json, calls))}]",
    lambda calls: f"[{', '.join(map(_call_as_python, calls))}]",
)
"""How the parsers `hermes`, `llama3_json`, `mistral` and `pythonic` expect calls."""


class Script:
    """Asks the reference alone. A side under test is given the same answers as any other."""

    def __init__(self, inspected: InspectedModel) -> None:
        self.inspected, self._reference = inspected, inspected.reference
        stop_ids = inspected.stops().ids
        self._stops = any_of(
            tuple(each.content for each in inspected.facts.added_tokens if each.id in stop_ids)
        )

    def render(self, chat: Chat) -> str | None:
        return self._reference.ask(chat).text

    def renders_otherwise(self, chat: Chat, other: Chat) -> bool:
        return self.render(chat) not in (None, self.render(other))

    def decode(self, ids: list[int]) -> str:
        return self._reference.ask(Decode(ids)).text or ""

    def output_ids(self, turn: SimulatedTurn) -> list[int]:
        """Encodes the answer in its context, since a text's first word may gain a space."""
        for before in (self.render(turn.prompt) or "", "\n"):
            start, whole = self._reference.encode([before, before + turn.written])
            if whole[: len(start)] == start:
                return whole[len(start) :]
        return self._reference.encode([turn.written])[0]

    def without_stop(self, written: str) -> tuple[str, str]:
        """Returns what the model writes before its stop token, and that token."""
        found = self._stops.search(written)
        return (written[: found.start()], found[0]) if found else (written, "")

    def turn(self, prompt: Chat, meant: Message, then: list[Message]) -> SimulatedTurn | None:
        """Returns the turn as the template writes it, or None if it writes none that ends in a stop token."""
        opened = self.render(prompt)
        written = opened and self._written(prompt, opened, meant, then)
        if not opened or not written:
            return None
        answer, reasoning = answer_and_reasoning(meant)
        if opened.rstrip().endswith(THINK) and END_THINK not in written:
            written = f"{reasoning}\n{END_THINK}\n\n{written}"
        # What the template leaves out even of a last message, the model never learned to write.
        answer, reasoning = ("" if words_lost(part, written) else part for part in (answer, reasoning))
        return SimulatedTurn(
            prompt.messages, written, meant, then, prompt.tools, prompt.template_kwargs, answer, reasoning
        )

    def _written(self, prompt: Chat, opened: str, meant: Message, then: list[Message]) -> str | None:
        answered = replace(prompt, messages=[*prompt.messages, meant], add_generation_prompt=False)
        whole, closed = self.render(answered), self.render(replace(prompt, add_generation_prompt=False))
        start = None if whole is None else _start_of_answer(whole, opened, closed or opened)
        if whole is None or start is None:
            return None
        if not self._stops.search(whole, start):
            # Some models stop on the token that opens the next turn.
            longer = self.render(replace(answered, messages=[*answered.messages, *then])) or ""
            # The next turn may take the reasoning out of this one, so only the answer's end is looked for.
            end = whole if longer.startswith(whole) else whole[-_ANCHOR_LENGTH // 4 :]
            found = longer.rfind(end)
            if found < 0 or not (stop := self._stops.match(longer, found + len(end))):
                return None
            whole += stop[0]
        return "".join(self.without_stop(whole[start:]))

    def with_calls_shown(self, turn: SimulatedTurn, reads: Callable[[SimulatedTurn], bool]) -> SimulatedTurn:
        """Writes out the calls that the template does not show, in the first format that `reads` takes."""
        calls = calls_of(turn.meant)
        if all(call.name in turn.written for call in calls):
            return turn
        text, stop = self.without_stop(turn.written)
        guesses = [
            replace(turn, written=text + each(calls) + stop, is_guess=True) for each in _COMMON_FORMATS
        ]
        return next(filter(reads, guesses), guesses[0])

    def modes(self, prompt: Chat, side: Side) -> Iterator[Chat]:
        """Yields the prompt, and then the same with reasoning switched the other way, if it can be."""
        yield prompt
        for thinks in (True, False):
            switched = replace(prompt, template_kwargs={"enable_thinking": thinks})
            if self.renders_otherwise(switched, prompt) and side.can(switched):
                yield switched


def _start_of_answer(whole: str, opened: str, closed: str) -> int | None:
    """`opened` and `closed` are the chat before the answer, with its generation prompt and without."""
    if whole.startswith(opened):
        return len(opened)
    shared = _HALF_A_TAG.sub("", whole[: first_difference(whole, opened)])
    if len(shared) >= first_difference(opened, closed):
        return len(shared)
    # Something earlier has moved, so the prompt's end is looked for.
    for length in (_ANCHOR_LENGTH, _ANCHOR_LENGTH // 4):
        if (found := whole.rfind(opened[-length:])) >= 0:
            return found + len(opened[-length:])
    return None
