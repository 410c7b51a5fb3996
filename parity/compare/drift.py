"""The rule of a rollout: the next prompt starts with the last prompt and the IDs that were sampled."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from parity.causes import Cause
from parity.sequences import first_difference

Decoder = Callable[[list[int]], str]
"""Turns IDs into text, with special tokens kept and no clean-up of spaces."""

# A decoder needs the tokens before a position, to know a leading space or the start of a character.
TOKENS_OF_CONTEXT = 8
_EXCERPT_LENGTH = 60

MARKUP = re.compile(r"<[|｜/]{0,2}[\w▁:.-]{1,40}[|｜]?>|\[/?[A-Z][A-Z_]{2,40}\]")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrtbf\\]")
_NUMBER = r"\d{1,40}(?:\.\d{1,40})?(?:[eE][+-]?\d{1,3})?"
_WORDS = re.compile(rf"(?P<number>{_NUMBER})|[^\W\d]+|[^\x00-\x7f\s]")
_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}


class Effect(StrEnum):
    """What a break of the rule did to the history. Each value completes the sentence "The history ..."."""

    RETOKENIZED = "is the same text, tokenized differently"
    RESPELLED = "is reformatted, and nothing is lost"
    MOVED = "has a part moved, and nothing is lost"
    LOST = "loses text"


@dataclass(frozen=True)
class Drift:
    """One break of the rule. `was`, `now` and `lost` quote the conversation, which may be the user's text."""

    position: int
    """How many IDs of the history the next prompt keeps. The history is the last prompt and its output."""
    in_output: bool
    """The first ID that is not kept was sampled, and not part of the last prompt."""
    effect: Effect
    was: str
    """The start of the history's text, from where it first differs."""
    now: str
    """What the next prompt has there."""
    lost: tuple[str, ...] = ()
    """The words of the history that the next prompt lacks."""

    @property
    def values(self) -> dict[str, object]:
        """What an example shows of the break."""
        return {"was": self.was, "now": self.now, **({"lost": " ".join(self.lost)} if self.lost else {})}

    @property
    def cause(self) -> Cause:
        return Cause.RETOKENIZATION_DRIFT if self.effect is Effect.RETOKENIZED else Cause.TURN_DRIFT


def find_drift(
    prompt: Sequence[int], output: Sequence[int], next_prompt: Sequence[int], decode: Decoder
) -> Drift | None:
    """Returns how `next_prompt` fails to start with `prompt` and `output`. If it does, nothing is decoded."""
    history = [*prompt, *output]
    if list(next_prompt[: len(history)]) == history:
        return None
    position = first_difference(history, next_prompt)
    in_output = position >= len(prompt)
    start = max(0, position - TOKENS_OF_CONTEXT)
    before, following = history[start:], list(next_prompt[start:])
    was, now = decode(before), decode(following)
    if now.startswith(was):
        shared = len(decode(history[start:position]))
        excerpt = was[shared : shared + _EXCERPT_LENGTH]
        return Drift(position, in_output, Effect.RETOKENIZED, excerpt, excerpt)
    # The new turn often repeats the answer's words, so it must not stand in for an answer that is gone.
    retold = decode(_through_end_of_answer(following, before, decode))
    missing = words_lost(was, retold)
    of_answer = words_lost(decode(history[max(start, len(prompt)) :]), retold)
    lost = tuple(word for word in of_answer if word in missing) or words_lost(was, now)
    effect = Effect.LOST if lost else Effect.MOVED if missing else Effect.RESPELLED
    at = min(first_difference(was, now), len(decode(history[start:position])))
    excerpts = was[at : at + _EXCERPT_LENGTH], now[at : at + _EXCERPT_LENGTH]
    return Drift(position, in_output, effect, *excerpts, lost)


def words_lost(was: str, now: str) -> tuple[str, ...]:
    """Returns the words and numbers of `was` that `now` lacks.

    Spacing, punctuation, order, tags, and the spelling of an escape, a number or a Boolean do not count.
    """
    return tuple(Counter(_words(was)) - Counter(_words(now)))


def _through_end_of_answer(following: list[int], history: list[int], decode: Decoder) -> list[int]:
    """Cuts the next prompt after the token that ended the answer, which is found by counting."""
    stop = history[-1]
    ends = [place for place, token in enumerate(following) if token == stop]
    count = history.count(stop)
    if len(ends) < count or not MARKUP.fullmatch(decode([stop]).strip()):
        return following
    return following[: ends[count - 1] + 1]


def _words(text: str) -> list[str]:
    plain = MARKUP.sub(" ", _ESCAPES.sub(_unescaped, text))
    return [
        f"{Decimal(found[0]).normalize():f}" if found["number"] else _PYTHON_LITERALS.get(found[0], found[0])
        for found in _WORDS.finditer(plain)
    ]


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[0].startswith("\\u"):
        return " "
    return bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")
