"""The turns of the user's own chats that are simulated."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from parity.cases import Chat
from parity.cases.simulated_turn import SimulatedTurn
from parity.turns.messages import answer_and_reasoning, calls_of
from parity.turns.simulate import Simulator

MOST_TURNS = 200


class Answered(NamedTuple):
    """An assistant's message in one of the user's chats."""

    chat: Chat
    place: str
    at: int

    @property
    def shape(self) -> object:
        before, message, *after = self.chat.messages[self.at - 1 : self.at + 2]
        answer, reasoning = answer_and_reasoning(message)
        roles = [str(each.get("role")) for each in (self.chat.messages[0], before, *after)]
        parts = bool(answer), bool(reasoning), min(len(calls_of(message)), 2), bool(self.chat.tools)
        return *roles, *parts, *sorted(message), repr(self.chat.template_kwargs)


def answers_in(chats: Sequence[tuple[Chat, str]], with_last: bool) -> list[Answered]:
    """Lists the first answer of each shape, and then the others. A last answer has only a parser to pass."""
    every = [
        Answered(chat, place, at)
        for chat, place in chats
        for at, message in enumerate(chat.messages)
        if at and message.get("role") == "assistant" and (with_last or at + 1 < len(chat.messages))
    ]
    firsts: dict[object, Answered] = {}
    others = [each for each in every if firsts.setdefault(each.shape, each) is not each]
    return [*firsts.values(), *others]


def chat_shape(chat: Chat) -> str:
    """Returns the same text for chats whose answers have the same shapes."""
    return repr(sorted({repr(each.shape) for each in answers_in([(chat, "")], with_last=True)}))


def own_turns(simulator: Simulator, answers: Sequence[Answered]) -> Iterator[tuple[SimulatedTurn, str]]:
    for chat, place, at in answers[:MOST_TURNS]:
        prompt = Chat(chat.messages[:at], tools=chat.tools, template_kwargs=chat.template_kwargs)
        then = list(takewhile(lambda each: each.get("role") != "assistant", chat.messages[at + 1 :]))
        if turn := simulator.script.turn(prompt, chat.messages[at], then):
            yield simulator.script.with_calls_shown(turn, simulator.reads_calls), f"{place}, message {at + 1}"
