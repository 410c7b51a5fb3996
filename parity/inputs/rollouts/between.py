"""Compares what a framework wrote between two samples with what the chat template writes there.

A rollout does not say which messages were added, so their contents are free. The marks around them are not.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from parity.cases import Chat
from parity.inputs.probe_chats import (
    ANSWER,
    BUILT_IN_TOOL,
    CALL,
    MODES,
    marks_after,
    pattern_of,
    probe_chat,
    text_of,
    trimmed_roles,
)
from parity.inputs.trained.conventions import Conventions, any_of
from parity.memo import once

_FOLLOWERS = [
    each.split()
    for each in (
        *("user", "user user", "system user", "user system", "user assistant user"),
        *("tool", "tool tool", "tool user", "tool system"),
    )
]
_SAMPLE, _ASKING = "sample", "generation prompt"
_TAG = re.compile(rb"</?\w+>|<\|\w+\|>")
_END_OF_A_MARK = 8


class Departure(NamedTuple):
    key: str
    byte: int = 0
    """Where it shows in the text."""


class _Mark(NamedTuple):
    pattern: re.Pattern[bytes]
    role: str
    """What follows it."""


class Joins:
    """The marks that a template writes from the token that ends an answer to the next generation prompt."""

    def __init__(self, model: Conventions) -> None:
        self._model, self._marks = model, defaultdict[str, list[_Mark]](list)
        self._stop, self._special = model.stop_text, model.special_text
        found = dict.fromkeys(self._probed())
        for earlier, later, mark in found:
            self._marks[earlier].append(_Mark(re.compile(pattern_of(mark)), later))
        self.closers = {self._special.findall(mark)[0] for earlier, _, mark in found if earlier == _SAMPLE}
        """The tokens that end an answer which a message follows. There is none if no turn could be read."""
        asking, plain = (self._ids(Chat([{"role": "user", "content": "a"}], each)) for each in (True, False))
        self.bos = model.leading_bos(asking)
        last = model.last_token(plain)
        self.unasked = None if last == model.last_token(asking) else last
        """The last token of a chat that lacks its generation prompt, where that shows."""
        written = {each for *_, mark in found for each in self._special.findall(mark)}
        self.tokens = frozenset(each for each in model.special if model.spelling[each] in written)
        self._frame = any_of(map(model.spelling.__getitem__, self.tokens | model.stops))
        wrapping = (mark for _, later, mark in found if later not in (ANSWER, _ASKING))
        self._tag = any_of({each for mark in wrapping for each in _TAG.findall(mark)})
        self._stray_tag = re.compile(
            rb"\A\s*(?:%b)|(?:%b)\s*\Z|(?=</)(?:%b)\s*(?:%b)" % (4 * (self._tag.pattern,))
        )
        self._trimmed = trimmed_roles(model)

    def _ids(self, chat: Chat) -> list[int]:
        side = self._model.inspected.side
        return (side.ask(chat).ids if side.can(chat) else None) or []

    def _probed(self) -> Iterator[tuple[str, str, bytes]]:
        """Yields each role, the next one, and the text between their contents."""
        for roles, mode, answer in product(_FOLLOWERS, MODES, (ANSWER, CALL)):
            marks = marks_after(text_of(self._model, probe_chat([answer, *roles], mode)), 1, len(roles) + 1)
            if marks and (closer := self._stop.search(marks[0]) or self._special.search(marks[0])):
                marks[0] = marks[0][closer.start() :]
                pairs = zip(pairwise([_SAMPLE, *roles, _ASKING]), marks, strict=True)
                yield from ((*pair, mark) for pair, mark in pairs if mark.strip())

    def departure(self, stop: bytes, added: bytes, output: bytes, prompt: bytes | None) -> Departure | None:
        """`stop` ended the sample, and `added` follows it. With no `prompt`, it goes on into the next one."""
        starts = [stop]
        if stop and stop not in self.closers:  # Nobody chooses with which stop token a model ends.
            starts = [*sorted(self.closers), *[b""] * bool(self._stop.match(added))]
        tried = [self._walk(start, added, output, prompt) for start in starts]
        return None if None in tried else max(filter(None, tried), key=lambda each: each.byte)

    def _walk(self, start: bytes, added: bytes, output: bytes, prompt: bytes | None) -> Departure | None:
        text, role, at, doubt = start + added, _SAMPLE, 0, None
        while True:
            found, later = self._next_mark(role, text, at)
            content, byte = text[at : found.start() if found else None], max(at - len(start), 0)
            if role == _SAMPLE and not (found and not content):
                return Departure("built-in-tool" if BUILT_IN_TOOL.search(output) else "other-marks")
            if wrong := self._frame.search(content) or self._stray_tag.search(content):
                return Departure("other-marks", byte + wrong.start())
            if not found:
                return None if prompt is None else Departure("other-marks", len(added))
            is_untrimmed = role in self._trimmed and content != content.strip()
            names = (rb"(?<![\w-])%b(?![\w-])" % re.escape(each) for each in found.groups())
            if is_untrimmed or b"" in found.groups() or not all(re.search(name, output) for name in names):
                return Departure("other-marks", byte)
            doubt = Departure("quoted-tag", byte) if self._tag.search(content) else doubt
            if later in (ANSWER, _ASKING):
                if prompt is None:
                    return doubt
                if not self._next_mark(ANSWER, text, found.end())[0]:
                    key = self._ending(role, text[found.start() :], found[0], prompt)
                    return Departure(key, found.end() - len(start)) if key else doubt
            role, at = ANSWER if later == _ASKING else later, found.end()

    def _next_mark(self, role: str, text: bytes, at: int) -> tuple[re.Match[bytes] | None, str]:
        """Returns the first mark that may follow a role's content, at its longest, and the next role."""
        found = ((each, mark.role) for mark in self._marks[role] if (each := mark.pattern.search(text, at)))
        return min(found, key=lambda each: (each[0].start(), -each[0].end()), default=(None, ""))

    def _ending(self, role: str, text: bytes, mark: bytes, prompt: bytes) -> str | None:
        """Judges the text after the last message, which starts with the mark before an answer."""
        asking = (each.pattern.match(text) for each in self._marks[role] if each.role == _ASKING)
        asked = max((each[0] for each in asking if each), key=len, default=None)
        if asked == text:
            return None
        header = asked or mark
        prefill = text[len(header) :]
        if not prefill.strip() or any(each in prefill for each in self._special.findall(header)):
            return "other-marks"
        # A framework may write the start of the answer. That is known to be meant if it did so before.
        return None if prompt.endswith(text[-len(prefill) - _END_OF_A_MARK :]) else "prefill"


@once
def joins_of(model: Conventions) -> Joins:
    return Joins(model)
