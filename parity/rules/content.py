"""Rules for what becomes of a text's own content."""

from collections.abc import Collection, Iterator
from functools import lru_cache

from parity.cases import Answer, Chat, Decode, Encode
from parity.cases.suites.chat import assistant, user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.pipeline import Pipeline
from parity.models.spelling import bytes_without_entry
from parity.rules.row_filters import WITH_MISSING_BYTE, WITH_SPECIAL_TEXT, answers_in, any_of
from parity.rules.rule import Rule, only_metadata
from parity.severity import Seen

_TURNS = Chat([user("a"), assistant("b"), user("c")], False)
_KEEP_TAGS = (
    'Add the tags as ordinary tokens (add_tokens, or "special": false in tokenizer.json), '
    "or send skip_special_tokens=false with every request."
)


def _tags_to_write(inspected: InspectedModel, case: Encode | Chat) -> set[str]:
    """Returns the special tokens in a row's answers, apart from those that frame a turn."""
    pattern = any_of(tuple(token.content for token in inspected.facts.special_tokens))
    found = {each for answer in answers_in(case) for each in pattern.findall(answer)}
    if found:
        found -= {token.content for token in inspected.facts.roles.values()}
        found -= set(pattern.findall(inspected.side.ask(_TURNS).text or ""))
    return found


def _misuses_special_text(inspected: InspectedModel, case: Encode | Chat) -> Iterator[Violation]:
    tags = _tags_to_write(inspected, case)
    yield from _holds_special_text(inspected, case, tags)
    for answer in filter(any_of(tuple(sorted(tags))).search, answers_in(case)):
        ids = inspected.side.ask(Encode(answer)).ids or []
        kept, stripped = inspected.side.answer([Decode(ids), Decode(ids, True)])
        if kept.text != stripped.text:
            yield Violation(
                "answers hold tags that were added as special tokens, which default decoding strips",
                "tags",
                {"as trained": kept, "as a client gets it": stripped},
                proof="with skip_special_tokens=False they are kept",
                cause=Cause.DECODE_OPTIONS,
                fix=_KEEP_TAGS,
            )
            return


def _holds_special_text(
    inspected: InspectedModel, case: Encode | Chat, meant: Collection[str] = ()
) -> Iterator[Violation]:
    special = {each.content: each.id for each in inspected.facts.special_tokens if each.content not in meant}
    for text in filter(any_of(tuple(special)).search, case.contents()):
        plain, split = Encode(text), Encode(text, split_special_tokens=True)
        as_control = inspected.side.ask(plain)
        as_text = inspected.side.ask(split) if inspected.side.can(split) else Answer()
        if set(special.values()).isdisjoint(as_control.ids or []):
            continue
        yield Violation(
            "the data holds a special token's text, which becomes that control ID",
            sides={"as text": as_text, "as encoded": as_control}
            if as_text.ids
            else {"as encoded": as_control},
            proof="with split_special_tokens=True it stays text"
            if as_text.ids not in (None, as_control.ids)
            else None,
        )
        return


@lru_cache(maxsize=16)
def missing_bytes(pipeline: Pipeline | None) -> bytes:
    if pipeline is None or not pipeline.byte_level:
        return b""
    return bytes_without_entry(pipeline)


def _byte_probes(inspected: InspectedModel) -> list[Encode]:
    return [Encode(f"a{chr(byte)}b") for byte in missing_bytes(inspected.pipeline) if byte < 0x80]


def _round_trip(inspected: InspectedModel, text: str) -> Answer:
    ids = inspected.side.ask(Encode(text)).ids or []
    return Answer(text=inspected.side.ask(Decode(ids)).text)


def _loses_bytes(inspected: InspectedModel, case: Encode | Chat) -> Iterator[Violation]:
    missing = set(missing_bytes(inspected.pipeline))
    for text in case.contents() if missing else ():
        if not missing.isdisjoint(text.encode()) and (back := _round_trip(inspected, text)).text != text:
            sides = {"given": Answer(text=text), "decoded again": back}
            yield Violation(
                "the vocabulary has no entry for some bytes, which vanish without an error", sides=sides
            )
            return


def _corrupts_added_token(inspected: InspectedModel, case: Encode) -> Iterator[Violation]:
    back = _round_trip(inspected, case.text)
    if "\ufffd" in (back.text or "") and "\ufffd" not in case.text:
        sides = {"given": Answer(text=case.text), "decoded again": back}
        yield Violation("an added token does not survive decoding", sides=sides)


def _drops_merges(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    if dropout := inspected.pipeline and inspected.pipeline.dropout:
        yield Violation(
            "dropout skips merges at random, so no rule that needs an encoding was tried",
            values={"dropout": dropout},
        )


RULES = (
    Rule(
        "no-dropout",
        Cause.MODEL_OPTIONS_CHANGED,
        "model options",
        "Set dropout to null in tokenizer.json.",
        _drops_merges,
        only_metadata,
    ),
    Rule(
        "no-special-text",
        Cause.SPECIAL_TEXT_IN_CONTENT,
        "added tokens",
        "If it is not meant as a control token, remove or escape it, alike in training and serving. "
        "If the model must write it, make it an ordinary added token: default decoding strips special ones.",
        _misuses_special_text,
        rows=WITH_SPECIAL_TEXT,
        first_judge=_holds_special_text,
    ),
    Rule(
        "bytes-kept",
        Cause.LOSSY_BYTES,
        "model",
        "Remove those bytes from the data, or use a vocabulary that has all 256.",
        _loses_bytes,
        _byte_probes,
        rows=WITH_MISSING_BYTE,
        seen=Seen.LOST_CONTENT,
    ),
    Rule(
        "added-tokens-decode",
        Cause.LOSSY_BYTES,
        "decoder",
        "Spell added tokens in ASCII: the ByteLevel decoder reads letters such as ñ as single bytes.",
        _corrupts_added_token,
        lambda inspected: [
            Encode(token.content) for token in inspected.facts.added_tokens if not token.content.isascii()
        ],
    ),
)
