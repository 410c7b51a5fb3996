"""A client gets the answer, the reasoning and the tool calls that the model wrote.

Why it matters: A server decodes the model's output and hands it to its reasoning and tool parsers. A parser
for another format loses a call or an answer without an error. If you chose the parser, this is an error.

Example: Mistral is served with `--tool-call-parser hermes`, so its calls reach the client as plain text.

Fix: Serve with the parsers that read this model's format, as its model card names them.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from parity.cases import Message
from parity.cases.simulated_turn import SimulatedTurn
from parity.causes import Cause
from parity.compare.drift import words_lost
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule
from parity.severity import Seen
from parity.turns.messages import calls_of, content_of, loses_a_call, reasoning_field_of
from parity.turns.simulate import simulator_of, weighed

_USUAL_FIX, _LOST = Cause.OUTPUT_PARSER.fix, Seen.LOST_ANSWER
_FAILS = Violation("the server fails on what the model writes", "reply-fails", seen=_LOST)
_CALL_UNPARSED = Violation("a tool call does not reach the client as a call", "call-unparsed", seen=_LOST)
_CALL_ALTERED = Violation(
    "a call's arguments reach the client with other types or values", "call-altered", fix=_USUAL_FIX
)
_ANSWER_UNPARSED = Violation("an answer does not reach the client as content", "answer-unparsed", seen=_LOST)
_ASIDE_LOST = Violation("text beside a tool call does not reach the client", "aside-lost", fix=_USUAL_FIX)
_REASONING_LOST = Violation("reasoning does not reach the client", "reasoning-lost")
_REASONING_UNPARSED = Violation("the reasoning parser leaves reasoning in the content", "reasoning-unparsed")
_TAGS_STRIPPED = Violation(
    "the tags that the parser looks for are special tokens, which decoding strips first",
    "tags-stripped",
    proof="with skip_special_tokens=false the client gets it",
    cause=Cause.DECODE_OPTIONS,
    fix='Add the tags as ordinary tokens ("special": false in tokenizer.json), '
    "or send skip_special_tokens=false with every request.",
    stage="decoder",
    seen=_LOST,
)


def _shortfalls(turn: SimulatedTurn, received: Message, parsers: Mapping[str, str]) -> Iterator[Violation]:
    meant, calls = calls_of(turn.meant), calls_of(received)
    content, reasoning = content_of(received), reasoning_field_of(received)
    if meant and meant != calls:
        yield _CALL_UNPARSED if loses_a_call(meant, calls) else _CALL_ALTERED
    if words_lost(turn.answer, content):
        yield _ASIDE_LOST if meant else _ANSWER_UNPARSED
    if words_lost(turn.reasoning, f"{reasoning} {content}"):
        yield _REASONING_LOST
    elif "reasoning" in parsers and words_lost(turn.reasoning, reasoning):
        yield _REASONING_UNPARSED


def _loses_part(inspected: InspectedModel, turn: SimulatedTurn) -> list[Violation]:
    simulator = simulator_of(inspected)
    whole, by_parser = simulator.received(turn), bool(simulator.parsers)
    if whole is None:
        return []
    if whole.message is None:
        return [weighed(replace(_FAILS, sides={"the server": whole}), turn, by_parser)]
    found = {}
    for each in _shortfalls(turn, whole.message, simulator.parsers):
        if each.seen is _LOST or each is _REASONING_UNPARSED:
            unstripped = simulator.side.ask(replace(simulator.reply(turn), skip_special_tokens=False)).message
            if unstripped and each not in _shortfalls(turn, unstripped, simulator.parsers):
                each = _TAGS_STRIPPED
        values = {"the client gets": whole.message}
        found[each.key] = replace(each, summary=each.summary + simulator.parsers_named, values=values)
    return [weighed(each, turn, by_parser) for each in found.values()]


def loses_answer(inspected: InspectedModel, turn: SimulatedTurn) -> bool:
    return any(
        each.key in (_ANSWER_UNPARSED.key, _TAGS_STRIPPED.key) for each in _loses_part(inspected, turn)
    )


RULE = Rule(
    "reply-delivered",
    Cause.OUTPUT_PARSER,
    "output parser",
    "Serve with the parser that reads this model's format, as its model card names it.",
    _loses_part,
    takes=(SimulatedTurn,),
    seen=Seen.ALTERED_ANSWER,
)
