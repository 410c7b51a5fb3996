"""A logged output's IDs end at their first stop token, and decode to the logged text and nothing else.

Why it matters: The IDs are what the model wrote, and the text is what the client got. A server may leave out
only the stop token, a stop string, an unfinished last character, white space at the ends, and the marks that
a parser reads. It may write on past a stop token only under `ignore_eos`, or before `min_tokens`.

Example: A gateway drops the last chunks of a stream, so the logged answer is half of what its IDs decode to.

Fix: Check that the server runs this tokenizer, that its parsers read this model's format, and that the log
pairs each text with its own IDs.
"""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import filterfalse

from msgspec.structs import replace

from parity.cases import Answer, Decode
from parity.cases.logged import LoggedOutput
from parity.causes import Cause
from parity.compare.chats import turn_ending
from parity.compare.drift import words_lost
from parity.compare.inspected import InspectedModel
from parity.compare.parsed_output import Match, marks_with, match_message
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.memo import once
from parity.models.spelling import Spelling
from parity.rules.rule import Rule
from parity.severity import Seen
from parity.turns.messages import START_OF_A_CALL

_NO_PROOF = {
    Match.UNREAD_CALLS: "tool calls are written in a format that could not be compared with the logged calls",
    Match.HIDDEN_REASONING: "the output's IDs hold reasoning that the log leaves out. Log `reasoning` too",
}
_FIXES: dict[Cause | None, str] = {
    Cause.DECODE_OPTIONS: Cause.DECODE_OPTIONS.fix,
    Cause.STREAMING_DECODE: "Have the server decode each token with those before it, and hold back a "
    "character until it is whole, as `tokenizers.decoders.DecodeStream` does. Or decode all IDs at once.",
}
_Decoder = Callable[[list[int], bool], str]
"""Takes IDs, and whether to skip special tokens."""


def _judge(inspected: InspectedModel, output: LoggedOutput) -> Iterator[Verdict]:
    verdict = _compare_text(inspected, output)
    # Among the IDs of another tokenizer, one may be this model's EOS by chance.
    is_foreign = isinstance(verdict, Violation) and verdict.cause is None
    yield verdict if is_foreign else _run_on(inspected, output) or verdict


def _run_on(inspected: InspectedModel, output: LoggedOutput) -> Violation | None:
    ids, stops, side = output.ids, {*inspected.stops().ids, *output.stop_ids}, inspected.side
    ends = set() if output.ignore_eos else {*stops, turn_ending(inspected)}
    for at in (at for at in range(max(output.min_tokens, 0), len(ids) - 1) if ids[at] in ends):
        if ids[at] in stops:
            # `generate` fills a batch's shorter outputs with the padding token, or else with EOS.
            if set(ids[at:]) <= {ids[at], inspected.facts.role_id("pad")}:
                return None
            summary = "the server wrote on past a stop token"
            fix = "Give the server this model's tokenizer_config.json and generation_config.json."
        elif (side.ask(Decode(ids[at + 1 :], True)).text or "").strip():
            summary = "the model wrote on past the end of its turn, since that token is no stop token"
            fix = "List that token's ID under eos_token_id in generation_config.json."
        else:
            continue
        stopped, logged = side.answer([Decode(ids[: at + 1]), Decode(ids)])
        return Violation(
            summary,
            "output-runs-on" if ids[at] in stops else "turn-runs-on",
            {"up to that token": stopped, "the logged IDs": logged},
            cause=Cause.EOS_PAD_DRIFT,
            fix=f"{fix} If the request had `ignore_eos` or `min_tokens`, log those too.",
            stage="special IDs",
        )
    return None


def _compare_text(inspected: InspectedModel, output: LoggedOutput) -> Verdict:
    if output.text is None and not output.calls:
        return NotCompared("an output has IDs, and no text to compare them with")
    # A decoder skips an ID that it does not know, so the text would not show one.
    is_known = not inspected.pipeline or all(map(inspected.pipeline.pieces.__contains__, output.ids))
    found = _best_match(inspected, output, _whole(inspected)) if is_known else Match.DIFFERENT
    if found is Match.EQUAL:
        return Agreed()
    if found in _NO_PROOF:
        return NotCompared(_NO_PROOF[found])
    if output.echo and not output.echoed:
        return NotCompared("with `echo`, the logged text also holds a prompt that was not sent as one text")
    if is_known and output.is_cut and _lacks_only_its_last_call(inspected, output):
        return NotCompared("an output was cut off inside a tool call, which its parser then left out")
    return _violation(inspected, output, is_known)


def _lacks_only_its_last_call(inspected: InspectedModel, output: LoggedOutput) -> bool:
    written = _whole(inspected)(output.ids, False)
    starts = [each.start() for each in START_OF_A_CALL.finditer(written)]
    return bool(starts) and _best_match(inspected, output, lambda *_: written[: starts[-1]]) is Match.EQUAL


def _violation(inspected: InspectedModel, output: LoggedOutput, is_known: bool) -> Violation:
    spelled, text = inspected.side.ask(Decode(output.ids, True)), output.text or ""
    key, summary, cause, proof = (
        "output",
        "the logged output IDs do not decode to the logged text",
        None,
        None,
    )
    if is_known and _best_match(inspected, output, _whole(inspected, clean_up=True)) is Match.EQUAL:
        key, cause = "output-cleaned", Cause.DECODE_OPTIONS
        summary = "the logged text has lost spaces that the output IDs decode to"
        proof = "with clean_up_tokenization_spaces=True they give the logged text"
    elif is_known and _was_decoded_in_pieces(inspected, output):
        key, cause = "output-in-pieces", Cause.STREAMING_DECODE
        summary = "the server decoded each token or chunk alone, so the logged text lost characters or spaces"
        proof = "decoded in pieces, the IDs give the logged text"
    elif is_known and _is_part(output, spelled.text or ""):
        key, cause = "output-lost", Cause.OUTPUT_PARSER
        summary = "the logged text lacks a part of what the output IDs decode to"
    return Violation(
        summary,
        key,
        {"the IDs spell": spelled, "the log": Answer(text=text)},
        {name: each for name in ("reasoning", "calls") if (each := getattr(output, name))},
        proof,
        cause,
        _FIXES.get(cause),
    )


def _is_part(output: LoggedOutput, spelled: str) -> bool:
    arguments = (str((each.get("function") or {}).get("arguments")) for each in output.calls)
    texts = (output.reasoning, output.text or "")
    return all(each.strip() in spelled for each in texts) and not words_lost(" ".join(arguments), spelled)


def _whole(inspected: InspectedModel, clean_up: bool = False) -> _Decoder:
    return lambda ids, skip: inspected.side.ask(Decode(ids, skip, clean_up)).text or ""


def _was_decoded_in_pieces(inspected: InspectedModel, output: LoggedOutput) -> bool:
    def alone(ids: list[int], skip: bool) -> str:
        return "".join(
            each.text or "" for each in inspected.side.answer([Decode([one], skip) for one in ids])
        )

    def from_bytes(errors: str) -> _Decoder:
        assert inspected.pipeline is not None
        spelling, special = Spelling(inspected.pipeline), {each.id for each in inspected.facts.special_tokens}
        return lambda ids, skip: "".join(
            spelling[each].decode(errors=errors) for each in ids if not (skip and each in special)
        )

    decoders = [alone, *map(from_bytes, ("replace", "ignore") if inspected.pipeline else ())]
    if any(_best_match(inspected, output, each) is Match.EQUAL for each in decoders):
        return True
    # A chunk of several tokens spoils only the characters that its end cuts.
    whole, logged = _whole(inspected), output.text or ""
    split = Counter(whole(output.ids, True)) - Counter(alone(output.ids, True))
    at_risk = dict.fromkeys(map(ord, [*filterfalse(str.isascii, split), "\ufffd"]))
    if "\ufffd" not in logged or len(at_risk) < 2:
        return False
    rest = replace(output, text=logged.translate(at_risk), reasoning=output.reasoning.translate(at_risk))
    return _best_match(inspected, rest, lambda ids, skip: whole(ids, skip).translate(at_risk)) is Match.EQUAL


def _best_match(inspected: InspectedModel, output: LoggedOutput, decode: _Decoder) -> Match:
    best, logged = Match.DIFFERENT, output.text or ""
    for written in _as_a_server_ends(inspected, output, decode):
        for text in dict.fromkeys((logged, logged.removeprefix(output.echoed))):
            found = match_message(
                _bare(written), _bare(output.reasoning), _bare(text), output.calls, _marks(inspected)
            )
            if found is Match.EQUAL:
                return found
            best = min(best, found, key=lambda each: each.value)
    return best


def _as_a_server_ends(inspected: InspectedModel, output: LoggedOutput, decode: _Decoder) -> Iterator[str]:
    """Yields each text that a server may make of the IDs. A parser switches skipping off by itself."""
    for ids in _endings(inspected, output):
        for skip in (True, False):
            text = decode(ids, skip)
            yield from (text, text.rstrip("\ufffd"))
            for stop in filter(None, output.stop):
                # With `min_tokens`, a server passes over the first ones.
                for at in {text.find(stop), text.rfind(stop)} - {-1}:
                    yield from (text[:at], text[: at + len(stop)])


def _endings(inspected: InspectedModel, output: LoggedOutput) -> Iterator[list[int]]:
    yield (ids := output.ids)
    if ids and ids[-1] in (*inspected.stops().ids, *output.stop_ids):
        yield (ids := ids[:-1])
    if inspected.pipeline:
        # With byte fallback, an unfinished character would also spoil the whole ones before it.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        decoder.decode(Spelling(inspected.pipeline).of(ids[-4:]))
        unfinished = decoder.getstate()[0]
        if unfinished and Spelling(inspected.pipeline).of(ids[-len(unfinished) :]) == unfinished:
            yield ids[: -len(unfinished)]


def _bare(text: str) -> str:
    """Servers trim the ends, and differ in how many U+FFFD they write for a run of stray bytes."""
    return re.sub("\ufffd+", "\ufffd", text).strip()


@once
def _marks(inspected: InspectedModel) -> re.Pattern[str]:
    return marks_with(token.content for token in inspected.facts.special_tokens)


RULE = Rule(
    "logged-output",
    Cause.WRONG_TOKENIZER_SERVED,
    "decoder",
    "Check that the server runs this tokenizer and the right parsers, and that the log pairs each whole text "
    "with its own IDs.",
    _judge,
    takes=(LoggedOutput,),
    asks=lambda inspected, output: [Decode(output.ids, True)],
    seen=Seen.MISMATCH,
)
