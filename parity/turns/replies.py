"""Holds what a client receives against what the model wrote, whole and streamed."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer, Reply
from parity.cases.played_turn import Message, PlayedTurn
from parity.compare.drift import words_lost
from parity.severity import Seen
from parity.turns.faults import KINDS, Fault
from parity.turns.messages import calls_of, content_of, reasoning_field_of

_TOKENS_PER_DELTA = (1, 3)
_GETS = "the client gets"


def reply_faults(side: Side, turn: PlayedTurn, reply: Reply, parsers: Mapping[str, str]) -> Iterator[Fault]:
    whole = side.ask(reply)
    if whole.message is None:
        yield Fault("reply-fails", sides={"the server": whole}, by_parser=bool(parsers))
        return
    values = {_GETS: whole.message}
    for kind in _shortfalls(turn, whole.message, parsers):
        proof = None
        if KINDS[kind].seen is Seen.LOST_ANSWER or kind == "reasoning-unparsed":
            unstripped = side.ask(replace(reply, skip_special_tokens=False)).message
            if unstripped and kind not in _shortfalls(turn, unstripped, parsers):
                kind, proof = "tags-stripped", "with skip_special_tokens=false the client gets it"
        yield Fault(kind, _naming(parsers), proof, values=values, by_parser=bool(parsers))
    for size in _TOKENS_PER_DELTA:
        if side.can(streamed := replace(reply, tokens_per_delta=size)):
            yield from _stream_faults(whole.message, side.ask(streamed), size, parsers)


def _naming(parsers: Mapping[str, str]) -> str:
    named = ", ".join(f"{role} parser: {name}" for role, name in parsers.items())
    return f" ({named})" if named else ""


def _shortfalls(turn: PlayedTurn, received: Message, parsers: Mapping[str, str]) -> Iterator[str]:
    meant, calls = calls_of(turn.meant), calls_of(received)
    content, reasoning = content_of(received), reasoning_field_of(received)
    if meant and meant != calls:
        pairs = zip(meant, calls, strict=False)
        is_lost = len(calls) < len(meant) or any(words_lost(was.text, now.text) for was, now in pairs)
        yield "call-unparsed" if is_lost else "call-altered"
    if words_lost(turn.answer, content):
        yield "aside-lost" if meant else "answer-unparsed"
    if words_lost(turn.reasoning, f"{reasoning} {content}"):
        yield "reasoning-lost"
    elif "reasoning" in parsers and words_lost(turn.reasoning, reasoning):
        yield "reasoning-unparsed"


def _stream_faults(
    whole: Message, streamed: Answer, size: int, parsers: Mapping[str, str]
) -> Iterator[Fault]:
    def texts(message: Message) -> list[str]:
        return [content_of(message), reasoning_field_of(message)]

    def spelled_arguments(message: Message) -> list[str]:
        return [call["function"]["arguments"] for call in message.get("tool_calls", ())]

    joined, kinds = streamed.message, []
    if (
        joined is None
        or calls_of(joined) != calls_of(whole)
        or [each.strip() for each in texts(joined)] != [each.strip() for each in texts(whole)]
    ):
        kinds.append("stream-differs")
    else:
        kinds += ["stream-arguments"] if spelled_arguments(joined) != spelled_arguments(whole) else []
        kinds += ["stream-space"] if texts(joined) != texts(whole) else []
    values = {"whole": whole, f"streamed, {size} at a time": joined or streamed.error}
    for kind in kinds:
        yield Fault(
            kind,
            _naming(parsers),
            "only the streaming differs between the two",
            values=values,
            by_parser=True,
        )
