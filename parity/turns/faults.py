"""Each way in which a played turn can go wrong. The names are part of findings' IDs, so they never change."""

from dataclasses import dataclass, field
from typing import Any

from parity.cases import Answer
from parity.causes import Cause
from parity.severity import Seen

_BY_PARSER, _BY_TEMPLATE = "output parser", "chat template"
_OTHER_PARSER = "Serve with the parser that reads this model's format, as its model card names it."
_KEEP_IDS = Cause.TURN_DRIFT.fix


@dataclass(frozen=True)
class Kind:
    cause: Cause
    seen: Seen
    stage: str
    summary: str
    fix: str | None = None
    known_fault: bool = False


def _drift(summary: str, fix: str = _KEEP_IDS) -> Kind:
    return Kind(Cause.TURN_DRIFT, Seen.DRIFT, _BY_TEMPLATE, summary, fix)


def _parser(summary: str, fix: str | None = None, known_fault: bool = False) -> Kind:
    return Kind(Cause.OUTPUT_PARSER, Seen.ALTERED_ANSWER, _BY_PARSER, summary, fix, known_fault)


def _lost(cause: Cause, stage: str, summary: str, fix: str) -> Kind:
    return Kind(cause, Seen.LOST_ANSWER, stage, summary, fix)


KINDS = {
    "call-unparsed": _lost(
        Cause.OUTPUT_PARSER, _BY_PARSER, "a tool call does not reach the client as a call", _OTHER_PARSER
    ),
    "answer-unparsed": _lost(
        Cause.OUTPUT_PARSER, _BY_PARSER, "an answer does not reach the client as content", _OTHER_PARSER
    ),
    "reply-fails": _lost(
        Cause.OUTPUT_PARSER, _BY_PARSER, "the server fails on what the model writes", _OTHER_PARSER
    ),
    "tags-stripped": _lost(
        Cause.DECODE_OPTIONS,
        "decoder",
        "the tags that the parser looks for are special tokens, which decoding strips first",
        'Add the tags as ordinary tokens ("special": false in tokenizer.json), '
        "or send skip_special_tokens=false with every request.",
    ),
    "call-dropped": _lost(
        Cause.TEMPLATE_DROPS_CONTENT,
        _BY_TEMPLATE,
        "a tool call vanishes from the next prompt, since the template does not write out `tool_calls`",
        "Serve a template that writes `tool_calls` as the model does (--chat-template), "
        "or drop the tool parser and send the call back as text.",
    ),
    "answer-dropped": _lost(
        Cause.TEMPLATE_DROPS_CONTENT,
        _BY_TEMPLATE,
        "an answer vanishes from the next prompt",
        "Correct the template, so that it keeps the assistant's earlier answers.",
    ),
    "next-refused": _lost(
        Cause.TEMPLATE_DROPS_CONTENT,
        _BY_TEMPLATE,
        "the next request is refused when it holds the message that the parser made",
        "Serve the template that goes with this parser (--chat-template).",
    ),
    "call-altered": _parser("a call's arguments reach the client with other types or values"),
    "aside-lost": _parser("text beside a tool call does not reach the client"),
    "reasoning-lost": _parser("reasoning does not reach the client", _OTHER_PARSER),
    "reasoning-unparsed": _parser("the reasoning parser leaves reasoning in the content", _OTHER_PARSER),
    "stream-arguments": _parser(
        "a streamed call keeps the model's spelling of its arguments, and a whole one is written anew",
        "Compare arguments as JSON values, and not as text.",
        known_fault=True,
    ),
    "stream-space": _parser(
        "a streamed reply has other white space around its parts than a whole one",
        "Trim content and reasoning before they are sent back.",
        known_fault=True,
    ),
    "stream-differs": _parser(
        "a streamed reply holds something else than a whole one",
        "Ask for whole replies, or for the token IDs (return_token_ids), and report this input upstream.",
    ),
    "retokenized": Kind(
        Cause.RETOKENIZATION_DRIFT,
        Seen.DRIFT,
        "model",
        "the next prompt encodes the same text in other tokens",
    ),
    "reasoning-unread": _drift(
        "the parser takes reasoning out of the content, and the template does not put it back",
        f"Serve with no reasoning parser, or a template that writes `reasoning`. Or: {_KEEP_IDS}",
    ),
    "reasoning-dropped": _drift("the template drops earlier reasoning from the next prompt"),
    "opening-dropped": _drift(
        "an empty think block, or another opening of the answer, is not kept once the turn is history"
    ),
    "tools-move": _drift("the template moves the tools to the last user turn"),
    "system-moves": _drift("the template moves or drops the system message when a turn is added"),
    "history-rewritten": _drift("the template writes earlier turns otherwise when a turn is added"),
    "answer-rewritten": _drift("the template writes an answer otherwise once it is history"),
    "reshaped": _drift(
        "the server hands the template an answer or a call in another form than the model wrote"
    ),
    "no-call-id": _drift("a call gains an `id` that the model did not write"),
    "compact-json": _drift("a call in compact JSON is written back with spaces"),
    "number": _drift("a number such as 1.50 in a call is written back as 1.5"),
    "escape": _drift("an escape such as \\u00fc in a call is written back as the character"),
    "text-before": _drift("text before a call is not written back as the model wrote it"),
    "text-after": _drift("text after a call is not written back as the model wrote it"),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str = ""
    """It is added to the kind's summary, and holds none of the conversation's text."""
    proof: str | None = None
    sides: dict[str, Answer] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    by_parser: bool = False
    """The message came from a parser that the user chose."""
