"""The marks that a chat template puts around turns, by which a conversation is read back from its IDs."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from parity.backends import Side
from parity.cases import Chat

if TYPE_CHECKING:
    from parity.trained.conventions import Conventions

_FIRST, _ANSWER, _SECOND, _LAST, _SYSTEM = (f"zq{number}jx" for number in range(5))
_LONGEST_OPENING = 6
_DATE_FIELDS = {"Y": r"\d{4}", "B": "[A-Za-z]+", "b": "[A-Za-z]+", "A": "[A-Za-z]+", "a": "[A-Za-z]+"}


class Turn(NamedTuple):
    question: str
    answer: str
    answer_start: int
    """The byte of the document at which the answer starts."""
    answer_stop: int


@dataclass(frozen=True)
class ChatFormat:
    user_mark: re.Pattern[bytes]
    answer_mark: re.Pattern[bytes]
    next_turn_mark: re.Pattern[bytes]
    special_text: re.Pattern[bytes]
    head: int
    """How many tokens a served prompt has up to the end of its first user mark."""
    bos: int
    """How many BOS tokens a served chat starts with."""
    repeats_bos: bool
    first_tokens: tuple[int, ...]
    openings: tuple[list[int], ...]
    """Runs of IDs that start a conversation, and never a later turn."""
    ending: list[int]
    """The IDs after the last answer's text."""

    def turns(self, text: bytes) -> list[Turn]:
        """Reads plain turns from the first user mark on, up to anything else, such as a tool's result."""
        turns: list[Turn] = []
        mark = self.user_mark.search(text)
        while mark and (answered := self.answer_mark.search(text, mark.end())):
            closed = self.special_text.search(text, answered.end())
            stop = closed.start() if closed else len(text)
            question, answer = text[mark.end() : answered.start()], text[answered.end() : stop]
            if self.special_text.search(question) or not _is_text(question):
                break
            turns.append(Turn(question.decode(), answer.decode(errors="ignore"), answered.end(), stop))
            mark = self.next_turn_mark.match(text, stop) if _is_text(answer) else None
        return turns

    def head_of(self, text: bytes, offsets: list[int]) -> int:
        return _tokens_through(self.user_mark, text, offsets)


def _is_text(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _tokens_through(mark: re.Pattern[bytes], text: bytes, offsets: list[int]) -> int:
    found = mark.search(text)
    return bisect_left(offsets, found.start() + len(found[0].rstrip())) if found else 0


def _loosely(mark: bytes, special_text: re.Pattern[bytes]) -> re.Pattern[bytes]:
    """Matches a mark with other whitespace too, so that a trainer's own version of it is still found."""
    words = special_text.sub(rb" \g<0> ", mark).split()
    before, after = mark[: -len(mark.lstrip())], mark[len(mark.rstrip()) :]
    return re.compile(b"(?:%b)?%b(?:%b)?" % (before, rb"\s*".join(map(re.escape, words)), after))


def _chat(*contents: str, system: bool = False) -> Chat:
    turns = [
        {"role": "assistant" if at % 2 else "user", "content": content} for at, content in enumerate(contents)
    ]
    return Chat([{"role": "system", "content": _SYSTEM}, *turns] if system else turns, False)


def _occurs(run: list[int], ids: list[int]) -> bool:
    return any(ids[at : at + len(run)] == run for at in range(len(ids)))


def chat_format(side: Side, model: "Conventions") -> ChatFormat | None:
    """Returns None where the template's turns are not marked clearly enough to be read back."""
    probes = [_chat(_FIRST, _ANSWER, _SECOND, _LAST, system=system) for system in (False, True)]
    if not all(map(side.can, probes)) or not model.special:
        return None
    plain, with_system = (answer.ids or [] for answer in side.answer(probes))
    text, offsets = model.spelling.of(plain), model.spelling.offsets(plain)
    parts = re.split("|".join((_FIRST, _ANSWER, _SECOND, _LAST)).encode(), text)
    if len(parts) != 5:
        return None
    start, before_answer, between, _, ending = parts
    special_text = re.compile(b"|".join(re.escape(model.spelling[token]) for token in sorted(model.special)))
    closings = (between[found.end() :].lstrip() for found in special_text.finditer(between))
    user_mark = next((mark for mark in closings if mark and start.endswith(mark)), None)
    if user_mark is None or not before_answer.strip():
        return None
    loose_user_mark, bos = _loosely(user_mark, special_text), model.leading_bos(plain)
    openings = (
        next((ids[:size] for size in range(1, _LONGEST_OPENING) if not _occurs(ids[:size], plain[1:])), [])
        for ids in (plain, with_system)
    )
    return ChatFormat(
        loose_user_mark,
        _loosely(before_answer, special_text),
        _loosely(between, special_text),
        special_text,
        _tokens_through(loose_user_mark, text, offsets),
        bos,
        model.bos in plain[bos:],
        (*plain[:1], *with_system[:1]),
        tuple(filter(None, openings)),
        plain[bisect_left(offsets, len(text) - len(ending)) :],
    )


def date_formats(templates: Iterable[str]) -> list[str]:
    """Returns the formats in which the templates print the day."""
    return [found for each in templates for found in re.findall(r"""strftime_now\(\s*["']([^"']+)""", each)]


def printed_date(text: str, formats: list[str]) -> str | None:
    """Returns the day on which a prompt was rendered, if the text holds one in any of these formats."""
    for each in formats:
        pattern = re.sub("%(.)", lambda field: _DATE_FIELDS.get(field[1], r"\d\d"), re.escape(each))
        for found in re.findall(pattern, text):
            with suppress(ValueError, re.error):
                return datetime.strptime(found, each).date().isoformat()
    return None
