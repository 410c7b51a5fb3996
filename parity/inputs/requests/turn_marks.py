"""Finds every mark that a chat template writes from the first question on, and the roles around it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from msgspec.structs import replace

from parity.inputs.probe_chats import (
    ANSWER,
    ANY_ROLE,
    CALL,
    END_OF_ARGUMENTS,
    REASONED,
    marks_after,
    pattern_of,
    probe_chat,
    text_of,
    trimmed_roles,
)
from parity.inputs.requests.template_marks import UNLIKE_TOOLS, template_of
from parity.inputs.trained.conventions import Conventions, any_of
from parity.memo import once
from parity.sequences import shared_end, shared_start

_TOOLS = "tools"
"""It stands for a role where a template writes the tools before the last question, as Mistral's does."""
_ANSWERS = (ANSWER, CALL, REASONED)
_MESSAGES = ("user", "tool", "system", "developer", ANY_ROLE)
_CALLING = {CALL, "tool"}
_PROBES = [
    [],
    *([each] for each in (*_ANSWERS, "user", "system")),
    *([answer, role] for answer in _ANSWERS for role in (*_MESSAGES, ANSWER)),
    *([answer, "tool", role] for answer, role in product((ANSWER, CALL), (*_ANSWERS, *_MESSAGES))),
    *(
        [ANSWER, *pair]
        for pair in product(("user", "system", "developer", ANY_ROLE), (*_ANSWERS, *_MESSAGES))
    ),
    *([answer, "tool", *rest] for answer in (ANSWER, CALL) for rest in ([ANSWER, "user"], [answer, "tool"])),
    [ANSWER, ANSWER, "user"],
    *([ANSWER, "system", "user", answer] for answer in _ANSWERS),
]
_START_OF_A_MARK = 3
_TAG = re.compile(rb"<\|\w+\|>")
_HALF_A_TAG = re.compile(rb"[<\[][^>\]]*\Z")


def _shared_mark(texts: list[bytes]) -> bytes:
    return _HALF_A_TAG.sub(b"", shared_start(texts))


class _Mark(NamedTuple):
    earlier: str
    later: str
    text: bytes


class TurnMarks:
    def __init__(self, model: Conventions) -> None:
        self._model, side = model, model.inspected.side
        chats = [
            (roles, probe_chat(roles, mode)) for roles, mode in product(_PROBES, template_of(model).modes)
        ]
        side.answer([chat for _, chat in chats if side.can(chat)])  # One batch is quicker than many calls.
        probes = [
            (roles, text) for roles, chat in chats if marks_after(text := text_of(model, chat), 0, len(roles))
        ]
        self.texts = [text for _, text in probes]
        """The template's own renderings, in which it wrote every message."""
        written = [(roles, mark) for roles, text in probes for mark in self._marks_in(roles, text)]
        marks = self._with_headers_cut([mark for _, mark in written])
        marks = [each for each in dict.fromkeys([*marks, *self._around_tools()]) if each.text.strip()]
        self.following = defaultdict[str, list[tuple[re.Pattern[bytes], str]]](list)
        """For each role, the marks that may follow its content, each with the next role."""
        for each in marks:
            self.following[each.earlier].append((self._pattern(each), each.later))
        plain = [mark for roles, mark in written if _CALLING.isdisjoint(roles)]
        self.tokens = self._tokens_in(marks)
        """The tokens and tags with which the template frames its turns."""
        of_results = model.special_text.findall(
            b" ".join(each.text for each in marks if each.earlier == "tool")
        )
        in_calls = b" ".join(
            each for roles, text in probes if roles == [CALL] for each in marks_after(text, 0, 1)
        )
        self.never_in_answers = self.tokens & {
            *self._tokens_in(plain),
            *(each for each in of_results if each not in in_calls),
        }
        """Those of them that are no part of a call."""
        self.trimmed = trimmed_roles(model)
        self.headers = {
            later: any_of({self._header_in(each.text) for each in marks if each[:2] == (earlier, later)})
            for earlier, later in ((ANSWER, "user"), ("user", ANSWER))
        }
        """What opens a question, and an answer."""

    def _header_in(self, mark: bytes) -> bytes:
        return self._model.stop_text.split(mark)[-1].lstrip() or mark

    def _marks_in(self, roles: list[str], text: bytes) -> Iterator[_Mark]:
        speakers = [ANSWER if each in _ANSWERS else each for each in ("user", *roles, ANSWER)]
        for (earlier, later), mark in zip(pairwise(speakers), marks_after(text, 0, len(roles)), strict=True):
            if earlier == ANSWER:
                mark = self._from_its_end(mark.split(END_OF_ARGUMENTS, 1)[-1])
            elif earlier == "system":  # What a template adds to that turn may depend on the tools.
                mark = self._from_a_token(mark)
            yield _Mark(earlier, later, mark)

    def _with_headers_cut(self, marks: list[_Mark]) -> list[_Mark]:
        """An answer is free from where its forms begin to differ, as they do in reasoning and in calls."""
        asking = _shared_mark(
            [self._from_a_token(each.text) for each in marks if each[:2] == ("user", ANSWER)]
        )
        header = self._model.special_text.split(asking, 1)[-1].lstrip() or asking
        headless = defaultdict[tuple[str, bytes], list[bytes]](list)
        cut = [each for each in marks if each.later != ANSWER]
        for each in (each for each in marks if each.later == ANSWER and each.text.strip()):
            if header and header in each.text:
                cut.append(each._replace(text=each.text[: each.text.index(header) + len(header)]))
            else:
                headless[each.earlier, each.text[:_START_OF_A_MARK]].append(each.text)
        return cut + [_Mark(role, ANSWER, _shared_mark(texts)) for (role, _), texts in headless.items()]

    def _tokens_in(self, marks: list[_Mark]) -> set[bytes]:
        model, text = self._model, b" ".join(each.text for each in marks)
        # GLM opens a chat with two tokens, and neither is called BOS.
        opening = re.match(b"(?:%b)+" % model.special_text.pattern, b"".join(self.texts[:1]))
        text += opening[0] if opening else b""
        edges = map(model.spelling.__getitem__, [*model.stops, *([] if model.bos is None else [model.bos])])
        found = {*model.added_text.findall(text), *_TAG.findall(text), *edges}
        return {each for each in found if each.strip() and b"think" not in each}

    def _from_a_token(self, mark: bytes) -> bytes:
        token = self._model.special_text.search(mark)
        return mark[token.start() :] if token else mark

    def _from_its_end(self, mark: bytes) -> bytes:
        """Leaves out what belongs to the answer. Cohere closes one with a token before the stop token."""
        special, stop = self._model.special_text.pattern, self._model.stop_text.pattern
        end = re.search(b"(?:%b)?(?:%b)" % (special, stop), mark)
        return mark[end.start() :] if end else self._from_a_token(mark)

    def _around_tools(self) -> Iterator[_Mark]:
        chats = (replace(probe_chat([ANSWER, "user"], {}), tools=[each]) for each in UNLIKE_TOOLS)
        marks = [mark for chat in chats for mark in marks_after(text_of(self._model, chat), 1, 2)[:1]]
        if len(set(marks)) > 1:
            yield _Mark(ANSWER, _TOOLS, self._from_its_end(_shared_mark(marks)))
            yield _Mark(_TOOLS, "user", self._from_a_token(shared_end(marks)))

    def _pattern(self, found: _Mark) -> re.Pattern[bytes]:
        stop, (_, later, mark) = self._model.stop_text, found
        rest = stop.split(mark, 1)[-1] if stop.match(mark) else b""
        # A model may end a call with a stop token of its own, as Llama does.
        is_open = found[:2] == (ANSWER, "tool") and self._model.special_text.search(rest)
        pattern = b"(?:%b)%b" % (stop.pattern, pattern_of(rest)) if is_open else pattern_of(mark)
        other = rb"(?!(?:assistant|user|system)\b)(?P<role>\w+)" if later == ANY_ROLE else rb"\w+"
        return re.compile(pattern.replace(ANY_ROLE.encode(), other, 1).replace(ANY_ROLE.encode(), rb"\w+"))

    def next_mark(self, role: str, text: bytes, at: int) -> tuple[re.Match[bytes] | None, str]:
        """Returns the first mark that may follow a role's content, at its longest, and the next role."""
        found = ((each, later) for mark, later in self.following[role] if (each := mark.search(text, at)))
        return min(
            found, key=lambda each: (each[0].start(), -each[0].end(), each[1] == ANY_ROLE), default=(None, "")
        )


@once
def turn_marks_of(model: Conventions) -> TurnMarks:
    return TurnMarks(model)
