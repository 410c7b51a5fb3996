"""Rules for what becomes of a text's own content."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from parity.cases import Answer, Chat, Decode, Encode
from parity.compare.invariants.rule import Breach, Rule, Subject, only_metadata
from parity.models.pipeline import Pipeline
from parity.models.spelling import bytes_without_entry


@lru_cache(maxsize=16)
def any_of(texts: tuple[str, ...]) -> re.Pattern[str]:
    """Matches each of the texts, the longest first; with none, nothing."""
    return re.compile("|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True))) or "(?!)")


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings_in(member)


def contents_of(case: Encode | Chat) -> list[str]:
    if isinstance(case, Encode):
        return [case.text]
    return list(
        strings_in([[message.get("content"), message.get("tool_calls")] for message in case.messages])
    )


def _holds_special_text(subject: Subject, case: Encode | Chat) -> Iterator[Breach]:
    special = {token.content: token.id for token in subject.facts.special_tokens}
    for text in filter(any_of(tuple(special)).search, contents_of(case)):
        plain, split = Encode(text), Encode(text, split_special_tokens=True)
        as_control = subject.side.ask(plain)
        as_text = subject.side.ask(split) if subject.side.can(split) else Answer()
        if set(special.values()).isdisjoint(as_control.ids or []):
            continue
        yield Breach(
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


def _byte_probes(subject: Subject) -> list[Encode]:
    return [Encode(f"a{chr(byte)}b") for byte in missing_bytes(subject.pipeline) if byte < 0x80]


def _round_trip(subject: Subject, text: str) -> Answer:
    ids = subject.side.ask(Encode(text)).ids or []
    return Answer(text=subject.side.ask(Decode(ids)).text)


def _loses_bytes(subject: Subject, case: Encode | Chat) -> Iterator[Breach]:
    missing = set(missing_bytes(subject.pipeline))
    for text in contents_of(case) if missing else ():
        if not missing.isdisjoint(text.encode()) and (back := _round_trip(subject, text)).text != text:
            sides = {"given": Answer(text=text), "decoded again": back}
            yield Breach(
                "the vocabulary has no entry for some bytes, which vanish without an error", sides=sides
            )
            return


def _corrupts_added_token(subject: Subject, case: Encode) -> Iterator[Breach]:
    back = _round_trip(subject, case.text)
    if "\ufffd" in (back.text or "") and "\ufffd" not in case.text:
        sides = {"given": Answer(text=case.text), "decoded again": back}
        yield Breach("an added token does not survive decoding", sides=sides)


def _drops_merges(subject: Subject, _: None) -> Iterator[Breach]:
    if dropout := subject.pipeline and subject.pipeline.dropout:
        yield Breach(
            "dropout skips merges at random, so no rule that needs an encoding was tried",
            values={"dropout": dropout},
        )


RULES = (
    Rule(
        "no-dropout",
        "model-options-changed",
        "model options",
        "Set dropout to null in tokenizer.json.",
        _drops_merges,
        only_metadata,
    ),
    Rule(
        "no-special-text",
        "special-text-in-content",
        "added tokens",
        "If it is not meant as a control token, remove or escape it, alike in training and serving.",
        _holds_special_text,
        own_data=(Encode, Chat),
    ),
    Rule(
        "bytes-kept",
        "lossy-bytes",
        "model",
        "Remove those bytes from the data, or use a vocabulary that has all 256.",
        _loses_bytes,
        _byte_probes,
        own_data=(Encode, Chat),
        weight="loses-content",
    ),
    Rule(
        "added-tokens-decode",
        "lossy-bytes",
        "decoder",
        "Spell added tokens in ASCII: the ByteLevel decoder reads letters such as ñ as single bytes.",
        _corrupts_added_token,
        lambda subject: [
            Encode(token.content) for token in subject.facts.added_tokens if not token.content.isascii()
        ],
    ),
)
