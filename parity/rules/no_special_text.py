"""Your data contains no special tokens as text, and no tag that decoding would strip.

Why it matters: Such text becomes a control token, which can end a turn in the middle of a document. And a
server strips special tokens from its output, so a client never gets a tag that was added as one.

Example: A scraped page quotes `<|im_end|>`. Or answers hold `<plan>`, which was added with
`add_special_tokens`.

Fix: Remove or escape the text, in both training and serving. If the model must write it, add it as an
ordinary token, with `add_tokens`.
"""

import re
from collections.abc import Collection, Iterator

from parity.cases import Answer, Case, Chat, Decode, Encode
from parity.cases.suites.chat import assistant, user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.special_text import any_of, may_hold_special_text, special_texts_of
from parity.compare.verdicts import Violation
from parity.memo import once
from parity.models.files import GENERATION_CONFIG
from parity.rules.rule import Rule

_TURNS = Chat([user("a"), assistant("b"), user("c")], False)
_KEEP_TAGS = (
    'Add the tags as ordinary tokens (add_tokens, or "special": false in tokenizer.json), '
    "or send skip_special_tokens=false with every request."
)


@once
def _special_ids(inspected: InspectedModel) -> dict[str, int]:
    return {token.content: token.id for token in inspected.facts.special_tokens}


@once
def _pattern(inspected: InspectedModel) -> re.Pattern[str]:
    return any_of(special_texts_of(inspected))


@once
def _framing(inspected: InspectedModel) -> set[str]:
    """Returns the special tokens that have a role or frame a turn."""
    roles = {token.content for token in inspected.facts.roles.values()}
    return roles | set(_pattern(inspected).findall(inspected.side.ask(_TURNS).text or ""))


def _tagged_answers(inspected: InspectedModel, row: Encode | Chat) -> dict[str, set[str]]:
    """Returns each answer that teaches the model to write special tokens, with those tokens."""
    messages = row.messages if isinstance(row, Chat) else ()
    answers = Chat([{"content": each.get("content")} for each in messages if each.get("role") == "assistant"])
    found = {answer: set(_pattern(inspected).findall(answer)) for answer in answers.contents()}
    return {answer: tags for answer, held in found.items() if held and (tags := held - _framing(inspected))}


@once
def _strips_special_tokens(inspected: InspectedModel) -> bool:
    return inspected.model.settings(GENERATION_CONFIG).get("skip_special_tokens") is not False


def _both_ways(inspected: InspectedModel, text: str) -> list[Encode]:
    split = Encode(text, split_special_tokens=True)
    return [Encode(text), split] if inspected.side.can(split) else [Encode(text)]


def _asks(inspected: InspectedModel, row: Encode | Chat) -> Iterator[Case]:
    for text in filter(_pattern(inspected).search, row.contents()):
        yield from _both_ways(inspected, text)
    for answer in _tagged_answers(inspected, row):
        ids = inspected.likely_ids(answer)
        yield from (Decode(ids), Decode(ids, True))


def _misuses_special_text(inspected: InspectedModel, row: Encode | Chat) -> Iterator[Violation]:
    tagged = _tagged_answers(inspected, row)
    yield from _holds_special_text(inspected, row, set().union(*tagged.values()))
    for answer in tagged if _strips_special_tokens(inspected) else ():
        ids = inspected.side.ask(Encode(answer)).ids or []
        kept, stripped = inspected.side.answer([Decode(ids), Decode(ids, True)])
        if kept.text != stripped.text:
            yield Violation(
                "answers hold tags that were added as special tokens, so skip_special_tokens=True, the "
                "default, strips them",
                "tags",
                {"as trained": kept, "as a client gets it": stripped},
                proof="with skip_special_tokens=False they are kept",
                cause=Cause.DECODE_OPTIONS,
                fix=_KEEP_TAGS,
            )
            return


def _holds_special_text(
    inspected: InspectedModel, row: Encode | Chat, meant: Collection[str]
) -> Iterator[Violation]:
    for text in row.contents():
        held = {
            _special_ids(inspected)[each] for each in _pattern(inspected).findall(text) if each not in meant
        }
        if not held:
            continue
        as_control, *split = inspected.side.answer(_both_ways(inspected, text))
        if held.isdisjoint(as_control.ids or []):
            continue
        as_text = split[0] if split else Answer()
        stays_text = as_text.ids not in (None, as_control.ids)
        yield Violation(
            "the data contains the text of a special token, which is tokenized as that token",
            sides=({"as text": as_text} if as_text.ids else {}) | {"as encoded": as_control},
            proof="with split_special_tokens=True it stays text" if stays_text else None,
        )
        return


RULE = Rule(
    "no-special-text",
    Cause.SPECIAL_TEXT_IN_CONTENT,
    "added tokens",
    "If it is not meant as a control token, remove or escape it, in both training and serving. If the model "
    "must write it, make it an ordinary added token: default decoding strips special ones.",
    _misuses_special_text,
    takes=(Encode, Chat),
    may_concern=may_hold_special_text,
    asks=_asks,
)
