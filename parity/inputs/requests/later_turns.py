"""Reads a prompt that its client rendered, from its first question to its end, by the template's marks.

The messages' texts are free. A token of the marks that no mark accounts for is a fault, unless it is quoted.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from parity.inputs.probe_chats import ANSWER, BUILT_IN_TOOL
from parity.inputs.requests.turn_marks import TurnMarks, turn_marks_of
from parity.inputs.trained.conventions import Conventions, any_of
from parity.memo import once
from parity.sequences import first_difference

_OPENS_A_QUOTATION = re.compile(rb"""(?:\S |(?:\A|\s)(?:[`'"(*]|\xe2\x80[\x98\x9c])+)\Z""")
_QUOTES = (b"`", b"'", b'"')
_FENCE, _LONGEST_OPENING = b"```", 16
_STRUCK_OUT = re.compile(rb"<s>([^\n<]+)</s>")
"""HTML has the same tags as the BOS and the EOS of Llama 2 and Mistral."""


class Turn(NamedTuple):
    role: str
    start: int
    """The byte at which its content starts."""
    content: bytes
    mark: re.Match[bytes] | None
    """What follows its content. The last turn has none."""


def turns_in(marks: TurnMarks, text: bytes) -> list[Turn]:
    first = marks.headers["user"].search(text)
    turns, role, at = list[Turn](), "user", first.end() if first else 0
    while first:
        mark, later = marks.next_mark(role, text, at)
        turns.append(Turn(role, at, text[at : mark.start() if mark else None], mark))
        first, role, at = mark, later, mark.end() if mark else at
    return turns


@once
def _framing(model: Conventions, is_answer: bool) -> tuple[re.Pattern[bytes], set[bytes]]:
    """Returns a pattern for runs of the marks' tokens, and the runs that such a turn may hold."""
    marks = turn_marks_of(model)
    token = any_of(marks.never_in_answers if is_answer else marks.tokens).pattern
    run = re.compile(rb"(?:%b)(?:\s*(?:%b))*" % (token, token))
    turns = (
        turn for text in marks.texts for turn in turns_in(marks, text) if (turn.role == ANSWER) == is_answer
    )
    runs = {each for turn in turns for each in run.findall(turn.content)}
    return run, {each for each in runs if not model.stop_text.fullmatch(each)}


@once
def _is_readable(model: Conventions) -> bool:
    """The template's own prompts are read to their generation prompt."""
    marks = turn_marks_of(model)
    ends = [turns[-1].role for text in marks.texts if (turns := turns_in(marks, text))]
    return set(ends) == {ANSWER}


class History:
    def __init__(self, model: Conventions, ids: list[int]) -> None:
        self._model, self._ids, self._text = model, ids, model.spelling.of(ids)
        self._marks = turn_marks_of(model)
        self.is_readable = _is_readable(model) and not (
            model.chat is None and BUILT_IN_TOOL.search(self._text)
        )
        self.turns = (
            turns_in(self._marks, _STRUCK_OUT.sub(self._hide, self._text)) if self.is_readable else []
        )

    def _hide(self, html: re.Match[bytes]) -> bytes:
        return html[0] if self._model.special_text.search(html[1]) else b"<S>%b</S>" % html[1]

    @cached_property
    def _offsets(self) -> list[int]:
        return self._model.spelling.offsets(self._ids)

    def position_of(self, byte: int) -> int:
        return min(bisect_right(self._offsets, byte), len(self._ids)) - 1

    def wrong_marks(self) -> Iterator[tuple[Turn, int]]:
        """Yields each turn that does not end as the template ends one, with the byte at which that shows."""
        for turn, later in zip(self.turns, [*self.turns[1:], None], strict=False):
            pattern, usual = _framing(self._model, turn.role == ANSWER)
            runs = (each for each in pattern.finditer(turn.content) if each[0] not in usual)
            yield from ((turn, turn.start + each.start()) for each in runs if not self._is_quoted(turn, each))
            if swallowed := self._swallowed_header(turn):
                yield turn, turn.start + swallowed.start()
            if later and self._doubles_a_token(turn, later):
                yield turn, later.start
            if later and self._is_untrimmed(later):
                yield later, later.start
            if not later and turn.role != ANSWER:
                yield turn, len(self._text)

    def _is_untrimmed(self, turn: Turn) -> bool:
        return bool(turn.mark) and turn.role in self._marks.trimmed and turn.content != turn.content.strip()

    def _doubles_a_token(self, turn: Turn, later: Turn) -> bool:
        """Where a mark is one token, as in GLM, a second one would read as an empty turn."""
        if not (turn.mark and later.mark) or later.content.strip():
            return False
        token = turn.mark[0].strip()
        return bool(self._model.special_text.fullmatch(token)) and later.mark[0].lstrip().startswith(token)

    def _swallowed_header(self, turn: Turn) -> re.Match[bytes] | None:
        """A header such as `User:` may be text. It counts only if a mark ends the turn that it opens."""
        other = "user" if turn.role == ANSWER else ANSWER
        header = self._marks.headers[other].search(turn.content)
        if not header or b"`" in turn.content[: header.start()]:
            return None
        text = turn.content + (turn.mark[0] if turn.mark else b"")
        return header if self._marks.next_mark(other, text, header.end())[1] == turn.role else None

    def _is_quoted(self, turn: Turn, run: re.Match[bytes]) -> bool:
        before, special = turn.content[: run.start()], self._model.special_text
        if (
            special.match(run[0])
            and self._ids[self.position_of(turn.start + run.start())] not in self._model.special
        ):
            return turn.role != ANSWER  # The client has escaped it.
        after, is_alone = turn.content[run.end() :], len(special.findall(run[0])) < 2
        is_in_quotes = before[-1:] == after[:1] in _QUOTES
        is_fenced = before.count(_FENCE) % 2 and _FENCE in after
        is_cited = is_alone and _OPENS_A_QUOTATION.search(before, len(before) - _LONGEST_OPENING)
        return bool(is_fenced or is_in_quotes or is_cited)

    @property
    def may_lack_a_question(self) -> bool:
        """One token stands between two answers, as it would in GLM if a question had lost its own."""
        pairs = (turn for turn, later in pairwise(self.turns) if turn.role == later.role == ANSWER)
        return any(sum(map(turn.mark[0].count, self._marks.tokens)) < 2 for turn in pairs if turn.mark)

    def opens_again(self, turn: Turn) -> bool:
        """Tells whether the last turn starts with the header that stands before it."""
        repeated = turn.content.strip()
        return bool(repeated) and turn.role == ANSWER and self._text[: turn.start].rstrip().endswith(repeated)

    def other_tokens(self) -> int | None:
        """Returns where the text between two answers has other IDs than a server gives it."""
        spans, start = list[tuple[int, int]](), None
        for turn in self.turns:
            if turn.role == ANSWER:
                spans += [] if start is None else [(start, turn.start)]
                start = turn.mark.start() if turn.mark else None
            elif self._model.added_text.search(self._text, turn.start, turn.start + len(turn.content)):
                start = None  # The client may have escaped that token.
        spans = [(first, last) for first, last in spans if self._model.added_text.match(self._text, first)]
        texts = [self._model.typed(self._text[first:last].rstrip()) for first, last in spans]
        for (first, _), served in zip(spans, self._model.inspected.side.encode(texts), strict=True):
            at = self.position_of(first)
            # The last token may have merged with the start of the answer.
            known = len(served) - (served[-1] not in self._model.added)
            if (same := first_difference(served, self._ids[at : at + known])) < known:
                return at + same
        return None
