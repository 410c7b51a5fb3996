"""A streamed reply holds the same content, reasoning and tool calls as a non-streamed one.

Why it matters: vLLM parses streams with separate code, so a streaming client can get a different message and
send that back as history.

Example: The model writes a call in compact JSON. A stream keeps it so, and a non-streamed reply adds spaces.

Fix: Compare arguments as JSON values and trim the content, or turn streaming off.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Message
from parity.cases.simulated_turn import SimulatedTurn
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule
from parity.severity import Seen
from parity.turns.messages import calls_of, content_of, reasoning_field_of
from parity.turns.simulate import simulator_of, weighed

_TOKENS_PER_DELTA = (1, 3)
_DIFFERS = Violation("a streamed reply differs from the non-streamed one", "stream-differs")
_ARGUMENTS = Violation(
    "a streamed tool call keeps its arguments as the model wrote them, and a non-streamed one reformats "
    "their JSON",
    "stream-arguments",
    fix="Compare arguments as JSON values, and not as text.",
)
_SPACE = Violation(
    "a streamed reply has different white space around its parts than a non-streamed one",
    "stream-space",
    fix="Trim content and reasoning before they are sent back.",
)
KNOWN_FAULTS = (_ARGUMENTS.key, _SPACE.key)
"""vLLM does this with any model."""


def _texts(message: Message) -> list[str]:
    return [content_of(message), reasoning_field_of(message)]


def _meaning(message: Message) -> object:
    return calls_of(message), [each.strip() for each in _texts(message)]


def _spelled_arguments(message: Message) -> list[str]:
    return [call["function"]["arguments"] for call in message.get("tool_calls", ())]


def _differences(whole: Message, joined: Message | None) -> Iterator[Violation]:
    if joined is None or _meaning(joined) != _meaning(whole):
        yield _DIFFERS
        return
    if _spelled_arguments(joined) != _spelled_arguments(whole):
        yield _ARGUMENTS
    if _texts(joined) != _texts(whole):
        yield _SPACE


def _streams_otherwise(inspected: InspectedModel, turn: SimulatedTurn) -> list[Violation]:
    simulator, found = simulator_of(inspected), dict[str, Violation]()
    whole = simulator.received(turn)
    if whole is None or whole.message is None:
        return []
    asked = (replace(simulator.reply(turn), tokens_per_delta=size) for size in _TOKENS_PER_DELTA)
    for reply in filter(simulator.side.can, asked):
        streamed, name = simulator.side.ask(reply), f"streamed, {reply.tokens_per_delta} at a time"
        values = {"whole": whole.message, name: streamed.message or streamed.error}
        for each in _differences(whole.message, streamed.message):
            summary, proof = (
                each.summary + simulator.parsers_named,
                "only the streaming differs between the two",
            )
            found.setdefault(each.key, replace(each, summary=summary, proof=proof, values=values))
    return [weighed(each, turn) for each in found.values()]


RULE = Rule(
    "stream-agrees",
    Cause.OUTPUT_PARSER,
    "output parser",
    "Turn streaming off, or ask for the token IDs (return_token_ids), and report this input to the server's "
    "maintainers.",
    _streams_otherwise,
    takes=(SimulatedTurn,),
    seen=Seen.ALTERED_ANSWER,
)
