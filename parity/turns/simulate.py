"""Simulates one turn on one side: the answer's IDs, the message that a client gets, and the next prompt."""

from dataclasses import dataclass

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer, Message, Reply
from parity.cases.simulated_turn import SimulatedTurn
from parity.compare.drift import Drift, find_drift
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.memo import once
from parity.severity import Seen
from parity.turns.messages import calls_of
from parity.turns.script import Script


@dataclass(frozen=True)
class Simulation:
    """A turn's IDs. `next_prompt` has none if the turn has no sequel, or that was refused."""

    prompt: list[int]
    output: list[int]
    sent_back: Message
    by_parser: bool
    next_prompt: Answer
    drift: Drift | None
    in_prompt: bool = False
    """The break lies in the text of the last prompt, and not only in its output."""
    is_too_long: bool = False
    """The next request does not fit the server's context."""

    @property
    def is_refused(self) -> bool:
        """The next request is refused, and no parser is to blame for that."""
        return self.next_prompt.is_refusal and (self.is_too_long or not self.by_parser)


class Simulator:
    def __init__(self, script: Script, side: Side) -> None:
        self.script, self.side = script, side
        self.parsers = side.info.parsers if "reply" in side.operations else {}
        named = ", ".join(f"{role} parser: {name}" for role, name in self.parsers.items())
        self.parsers_named = f" ({named})" if named else ""

    def reply(self, turn: SimulatedTurn) -> Reply:
        return Reply(turn.messages, self.script.output_ids(turn), turn.tools, turn.template_kwargs)

    def reads_calls(self, turn: SimulatedTurn) -> bool:
        return self._parses_calls(turn) and bool(calls_of(self.side.ask(self.reply(turn)).message or {}))

    def _parses_calls(self, turn: SimulatedTurn) -> bool:
        return "tool" in self.parsers and bool(turn.tools)

    def by_parser(self, turn: SimulatedTurn) -> bool:
        """Tells whether a parser that the user chose makes the turn's message."""
        return self._parses_calls(turn) if calls_of(turn.meant) else bool(self.parsers)

    def received(self, turn: SimulatedTurn) -> Answer | None:
        """Returns the server's reply. With None, the client is taken to read the answer by itself."""
        if "reply" not in self.side.operations or self.side.ask(turn.prompt).ids is None:
            return None
        is_read = self.reads_calls if turn.is_guess else self._parses_calls
        return self.side.ask(self.reply(turn)) if not calls_of(turn.meant) or is_read(turn) else None

    def simulate(self, turn: SimulatedTurn, message: Message | None = None) -> Simulation | None:
        """`message` is sent back in place of the client's. With None, the side refuses the conversation."""
        prompt, reply, by_parser = self.side.ask(turn.prompt).ids, self.reply(turn), self.by_parser(turn)
        if prompt is None:
            return None
        message = message or (self.received(turn) or Answer()).message or turn.meant
        if not turn.then or len(calls_of(message)) < len(calls_of(turn.meant)):
            return Simulation(prompt, reply.output, message, by_parser, Answer(), None)
        sequel = [*turn.messages, message, *_answering(turn.then, message)]
        following = self.side.ask(replace(turn.prompt, messages=sequel))
        ids, decode = following.ids or [], self.script.decode
        drift = find_drift(prompt, reply.output, ids, decode) if ids else None
        # The prompt's last token may merge with what follows, though its text is kept.
        in_prompt = drift is not None and not (drift.in_output or decode(ids).startswith(decode(prompt)))
        is_too_long = following.is_refusal and self._outgrows_context(turn, message)
        return Simulation(prompt, reply.output, message, by_parser, following, drift, in_prompt, is_too_long)

    def _outgrows_context(self, turn: SimulatedTurn, message: Message) -> bool:
        """The reference may refuse the message that a parser made, so the one that was meant counts too."""
        reference, context = self.script.inspected.reference, self.side.info.context
        chats = (
            replace(turn.prompt, messages=[*turn.messages, each, *_answering(turn.then, each)])
            for each in (message, turn.meant)
        )
        lengths = (len(reference.ask(chat).ids or ()) for chat in chats if reference.can(chat))
        return context is not None and any(each >= context for each in lengths)


@once
def simulator_of(inspected: InspectedModel) -> Simulator:
    return Simulator(Script(inspected), inspected.side)


def weighed(violation: Violation, turn: SimulatedTurn, by_parser: bool = True) -> Violation:
    """A lost answer is an error only if the model is likely to write it, and a chosen parser reads it."""
    if violation.seen is Seen.LOST_ANSWER and not (turn.is_likely and by_parser):
        return replace(violation, seen=Seen.ALTERED_ANSWER, incidental=True)
    return replace(violation, incidental=not turn.is_likely)


def _answering(then: list[Message], message: Message) -> list[Message]:
    """Gives each tool's result the ID of its call, which the server may have made up."""
    calls = message.get("tool_calls")
    ids = iter(
        [each.get("id") for each in calls if isinstance(each, dict)] if isinstance(calls, list) else ()
    )
    return [
        each | {"tool_call_id": call_id}
        if each.get("role") == "tool" and (call_id := next(ids, None))
        else each
        for each in then
    ]
