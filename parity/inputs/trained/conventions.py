"""What a model's served prompts look like, and how a chat is read back from IDs."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import dropwhile, pairwise
from typing import Any

import msgspec

from parity.cases import FROZEN_DATE, Chat, Encode
from parity.cases.trained_row import (
    WITHHELD,
    TrainedRow,
)
from parity.compare.inspected import InspectedModel
from parity.data.chats import SHAREGPT_ROLES
from parity.errors import NotRunError
from parity.memo import once
from parity.models.spelling import Spelling
from parity.sequences import first_difference

_START, _END, _CONTENT = "start", "end", "zq{}jx"
_CONTENTS = re.compile(rb"zq(\d)jx")
_Arguments = tuple[tuple[str, Any], ...]
_NO_THINKING: _Arguments = (("enable_thinking", False),)
_EFFORT, _EFFORTS = "reasoning_effort", ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_ROLES = SHAREGPT_ROLES | {"prompter": "user", "bot": "assistant", "ai": "assistant"}
_PROBES = [
    roles.split()
    for roles in (
        "user assistant user assistant",
        "system user assistant",
        "user assistant tool tool assistant",
        "user user assistant assistant user assistant",
        "assistant user assistant",
        "system assistant user assistant",
        "user assistant system user system assistant",
    )
]
_TOOL_SIGNS = {
    "tools": rb"""["']parameters["']\s*:""",
    "<tools>": b"<tools>",
    "declaration:": rb">declaration:[\w.-]+\{",
}
_CALL_SIGNS = {"tool_calls": rb"""["'](parameters|arguments)["']\s*:"""}
_LONGEST_OPENING, _LONGEST_PREAMBLE, _DATED_BYTES = 6, 512, 4096
_DATE_FIELDS = {"Y": r"\d{4}", "B": "[A-Za-z]+", "b": "[A-Za-z]+", "A": "[A-Za-z]+", "a": "[A-Za-z]+"}


def any_of(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, sorted(filter(None, texts), key=len)[::-1])) or b"(?!)")


@lru_cache(maxsize=16)
def switches_in(templates: str) -> tuple[str, ...]:
    """Returns the words in a system message that a template obeys and does not write."""
    return tuple(re.findall(r"""["'](/\w+)["']\s+in\b""", templates))


@dataclass(frozen=True)
class Marks:
    """What a chat template writes around the turns' contents."""

    between: dict[tuple[str, str], bytes]
    """The text from the content of one role to that of the next."""
    tokens: frozenset[int]
    """The special tokens that end any content."""
    following: dict[str, re.Pattern[bytes]]
    """For each role, matches the mark that follows its content, in a group named after the next role."""
    first_turn: re.Pattern[bytes]
    """Finds a turn in a row that does not start as a chat does."""
    header: bytes
    """The generation prompt."""
    openings: list[list[int]]
    """The IDs with which a conversation starts."""
    opens_like_a_turn: bool
    ending: list[int]
    """The IDs after the last answer's text."""
    bos: int
    """How many BOS tokens a conversation starts with."""

    @property
    def before_an_answer(self) -> bytes:
        """The mark that opens an answer, without any reasoning that the template starts for it."""
        return self.header.partition(b"<think>")[0].strip() or self.between["user", "assistant"].strip()


class Conventions:
    """What a model's served prompts look like."""

    def __init__(self, inspected: InspectedModel) -> None:
        facts, pipeline = inspected.facts, inspected.pipeline
        if pipeline is None:
            raise NotRunError("trained rows can be read only with a tokenizer that is built on `tokenizers`")
        self.inspected, self.pipeline, self.spelling = inspected, pipeline, Spelling(pipeline)
        self.bos, self.pad = facts.role_id("bos"), facts.role_id("pad")
        self.stops = frozenset(inspected.stops().ids)
        self.added = frozenset(token.id for token in facts.added_tokens) | self.stops
        self.special = frozenset(token.id for token in facts.special_tokens) | self.stops
        self.added_text = any_of(map(self.spelling.__getitem__, self.added))
        self.stop_text = any_of(map(self.spelling.__getitem__, self.stops))
        self.serves_chats = bool(facts.chat_templates) and inspected.use.served_as != "completions"
        self._templates = "".join(facts.chat_templates.values())
        self.date_formats = re.findall(r"""strftime_now\(\s*["']([^"']+)""", self._templates)
        self.switches = switches_in(self._templates)
        stop = self.spelling.text_of(sorted(self.stops)[:1])
        first, later = inspected.side.encode([" a", f"{stop} a"], True)
        self.completion_bos = self.leading_bos(first)
        self._adds_space = [b"  a" in self.spelling.of(ids) for ids in (first, later)]
        self.chat = self._marks(FROZEN_DATE, (), "") if facts.chat_templates else None
        self.openings = [
            *filter(None, [first[: self.completion_bos]]),
            *(self.chat.openings if self.chat else ()),
        ]
        self.first_tokens = frozenset(opening[0] for opening in self.openings)
        ends = {facts.role_id("eos"), *self.chat.ending} if self.chat and self.serves_chats else self.stops
        self.answer_stops = self.stops - ({self.pad} - ends)
        """Qwen lists its pad token among the stop IDs, though no answer in a chat ends with it."""

    @cached_property
    def special_text(self) -> re.Pattern[bytes]:
        return any_of(map(self.spelling.__getitem__, self.special))

    @cached_property
    def _rendered_text(self) -> re.Pattern[str]:
        """Matches a text that starts with a tag and opens a question, or that opens an answer."""
        chat, side = Chat([{"role": "user", "content": _CONTENT.format(0)}]), self.inspected.side
        text = (side.ask(chat).text if self.serves_chats and side.can(chat) else None) or ""
        found = re.search(r"([<\[][^<\[]+)" + _CONTENT.format(0), text)
        starts = [rf"(?=[<\[]).*?{re.escape(found[1])}"] if found else []
        header = self.chat.header.decode(errors="ignore").partition("<think>")[0].strip() if self.chat else ""
        starts += [re.escape(header)] if found and header.startswith(("<", "[")) else []
        return re.compile(rf"\s*(?:{'|'.join(starts) or '(?!)'})", re.DOTALL)

    @cached_property
    def _skipped_thinking(self) -> list[int]:
        """The end of a prompt with thinking off, if an answer with no reasoning follows only that prompt."""
        turns = [{"role": role, "content": "Yes"} for role in ("user", "assistant")]
        chats = [Chat(turns[:1]), Chat(turns, False)]
        chats += [each.with_template_defaults(dict(_NO_THINKING)) for each in chats]
        if "enable_thinking" not in self._templates or not all(map(self.inspected.side.can, chats)):
            return []
        on, whole, off, whole_off = (each.ids or [] for each in self.inspected.side.answer(chats))
        if whole != whole_off or whole[: len(on)] == on or whole[: len(off)] != off:
            return []
        shared = range(first_difference(on, off))
        return off[max((at for at in shared if off[at] in self.added), default=0) :]

    def as_answered(self, chat: Chat, ids: list[int]) -> Chat:
        """Qwen3.5's template writes an answer with no reasoning as if thinking were off, unasked."""
        if not (end := self._skipped_thinking) or end[0] not in ids:
            return chat
        is_skipped = ids[len(ids) - 1 - ids[::-1].index(end[0]) :][: len(end)] == end
        return chat.with_template_defaults(dict(_NO_THINKING)) if is_skipped else chat

    def as_prompted(self, chat: Chat, prompt: list[int]) -> Chat:
        """Before a sample, only the prompt's own end shows that thinking was off."""
        return self.as_answered(chat, prompt[-len(self._skipped_thinking) :])

    def is_templated_twice(self, chat: Chat) -> bool:
        """Tells whether a message is itself a rendered chat. One that quotes a chat starts with words."""
        said = Chat(
            [{"content": each.get("content")} for each in chat.messages if each.get("role") != "tool"]
        )
        return any(map(self._rendered_text.match, said.contents()))

    def misnames_a_role(self, chat: Chat) -> bool:
        """Tells whether a role's usual name would give other IDs. A template may have names of its own."""

        def usual(role: str) -> str:
            name = _USUAL_ROLES.get(role.strip().lower(), role)
            return role if name in (role, "tool") or re.search(f"[\"']{role}[\"']", self._templates) else name

        turns = [each | {"role": usual(str(each.get("role")))} for each in chat.messages]
        if turns == chat.messages or not self.can_ask(chat):
            return False
        ask = self.inspected.side.ask
        return ask(msgspec.structs.replace(chat, messages=turns)).ids not in (None, ask(chat).ids)

    @property
    def opens_chats_with_bos(self) -> bool:
        return self.chat is not None and self.chat.openings[0][0] == self.bos

    def leading_bos(self, ids: list[int]) -> int:
        return next((at for at, token in enumerate(ids) if token != self.bos), len(ids))

    def is_blank(self, token: int) -> bool:
        return token >= 0 and not self.spelling[token].strip()

    def last_token(self, ids: list[int]) -> int | None:
        return next((token for token in reversed(ids) if not self.is_blank(token)), None)

    def opens(self, ids: list[int], at: int = 0) -> bool:
        return any(ids[at : at + len(opening)] == opening for opening in self.openings)

    def is_a_chat(self, ids: list[int]) -> bool:
        text = self.spelling.of(ids[self.leading_bos(ids) : _LONGEST_PREAMBLE])
        marks = (self.chat.following[_START].match, self.chat.first_turn.search) if self.chat else ()
        return any(found(text) for found in marks)

    def starts_anew(self, ids: list[int], at: int) -> bool:
        """Tells whether the text from `at` on opens with what the template writes only at a chat's start."""
        rest = list(dropwhile(self.is_blank, ids[at : at + _LONGEST_PREAMBLE]))
        if not (self.serves_chats and self.chat and (after_bos := rest[self.leading_bos(rest) :])):
            return False
        first, later = self.chat.between[_START, "user"].strip(), self.chat.between["assistant", "user"]
        if after_bos != rest and self.spelling[rest[0]] not in later:
            return self.bos != self.pad
        return first not in later and self.spelling.of(after_bos).lstrip().startswith(first)

    def can_ask(self, case: Encode | Chat) -> bool:
        side = self.inspected.side  # A server prints its own date, and not that of the rows.
        is_dated = self.date_formats and side.info.live_clock and isinstance(case, Chat)
        return side.can(case) and not is_dated

    def is_frame(self, row: TrainedRow) -> bool:
        """A table's training frame is a prompt, and then records between BOS and EOS."""
        profile, start = self.inspected.use.profile, row.trained[0][0] if len(row.trained) == 1 else 0
        if profile is None or row.source is not None or start <= 1 or row.ids[start] != profile.bos_id:
            return False
        opening = row.ids[start + 1 : start + 3]
        return self.spelling.of(opening).lstrip().startswith(b"{") or opening[:1] == [WITHHELD]

    def typed(self, text: bytes, is_start: bool = False) -> str:
        """Returns the text that was encoded, without the spaces that SentencePiece added to it."""
        if self._adds_space[1]:
            text = re.sub(b"(%b) " % self.added_text.pattern, rb"\1", text)
        return (text.removeprefix(b" ") if is_start and self._adds_space[0] else text).decode(errors="ignore")

    def date_in(self, text: bytes) -> str:
        """Returns the day on which a prompt was rendered, if the template prints it."""
        for each in self.date_formats:
            pattern = re.sub("%(.)", lambda field: _DATE_FIELDS.get(field[1], r"\d\d"), re.escape(each))
            for found in re.findall(pattern, text[:_DATED_BYTES].decode(errors="ignore")):
                with suppress(ValueError, re.error):
                    if found not in self._templates:  # A knowledge cutoff looks the same.
                        return datetime.strptime(found, each).date().isoformat()
        return FROZEN_DATE

    def shows_tools(self, text: bytes, may_be_calls: bool) -> bool:
        """Tells whether a text holds what this template would write for tools, or for calls of them."""
        signs = _TOOL_SIGNS | (_CALL_SIGNS if may_be_calls else {})
        return any(word in self._templates and re.search(sign, text) for word, sign in signs.items())

    def read_chat(self, ids: list[int]) -> Chat | None:
        """Reads turns for as long as the template's marks follow each other. Returns None if none does."""
        if self.chat is None or not ids:
            return None
        text = self.spelling.of(ids[self.leading_bos(ids) :])
        date = self.date_in(text)
        turns: list[tuple[str, bytes]] = []
        effort = self._effort_in(text, date)
        for arguments, switch in ((effort, ""), (_NO_THINKING, ""), *(((), each) for each in self.switches)):
            marks = self._marks(date, arguments, switch)
            if marks and (found := marks.following[_START].match(text)) and found.lastgroup:
                break
        else:
            marks, arguments, switch, found = self.chat, (), "", self.chat.first_turn.search(text)
            turns += [("user", b"")] if found and found.lastgroup == "assistant" else []
        if not (ids[0] in self.first_tokens or marks.first_turn.search(text)):
            return None
        if found is None:
            is_cut_early = text and marks.between[_START, "user"].startswith(text)
            return Chat([{"role": "user", "content": "?"}], False, date=date) if is_cut_early else None
        while found and (role := found.lastgroup):
            start, found = found.end(), marks.following[role].search(text, found.end())
            turns.append((role, text[start : found.start()] if found else text[start:] + b"?"))
        # A row that was cut gets a stand-in for the rest of its last turn, or for the next turn.
        rest, (last, content) = text[found.start() :] if found else b"", turns[-1]
        if not (self.spelling.of(marks.ending).startswith(rest) or self.stop_text.fullmatch(rest)):
            for (earlier, later), mark in marks.between.items():
                if earlier == last and mark.lstrip().startswith(rest):
                    turns[-1:] = [
                        (last, content.removesuffix(mark.removesuffix(mark.lstrip()))),
                        (later, b"?"),
                    ]
                    break
        messages = [{"role": role, "content": self.typed(content)} for role, content in turns]
        messages[0]["content"] += switch
        return Chat(messages, False, False, None, dict(arguments), date)

    def _effort_in(self, text: bytes, date: str) -> _Arguments:
        """Returns the effort of reasoning whose marks explain most of a chat's start, or else its end."""

        def explained(arguments: _Arguments) -> tuple[int, ...]:
            marks = self._marks(date, arguments, "")
            if not (marks and (start := marks.following[_START].match(text))):
                return (0, not arguments)
            after = start.lastgroup == "system" and marks.following["system"].search(text, start.end())
            length = start.end() + (len(after[0]) if after and after.lastgroup else 0)
            return length, not arguments, text.rfind(marks.header), len(marks.header)

        if _EFFORT not in self._templates:
            return ()
        efforts: list[_Arguments] = [((_EFFORT, each),) for each in _EFFORTS]
        return max([(), _NO_THINKING, *efforts], key=explained)

    @once
    def _marks(self, date: str, arguments: _Arguments, switch: str) -> Marks | None:
        """Returns None where the template's turns are not marked clearly enough to be read back."""

        def render(roles: list[str], is_prompt: bool = False) -> list[int]:
            turns = [{"role": role, "content": _CONTENT.format(at)} for at, role in enumerate(roles)]
            turns[0]["content"] += switch if roles[0] == "system" else ""
            chat = Chat(turns, is_prompt, False, None, dict(arguments), date)
            return (self.inspected.side.ask(chat).ids if self.inspected.side.can(chat) else None) or []

        between, rendered = dict[tuple[str, str], bytes](), list(map(render, _PROBES))
        for roles, ids in zip(_PROBES, rendered, strict=True):
            parts = _CONTENTS.split(self.spelling.of(ids[self.leading_bos(ids) :]))
            if list(map(int, parts[1::2])) == list(range(len(roles))) and all(
                map(bytes.strip, parts[2:-1:2])
            ):
                for pair, mark in zip(pairwise([_START, *roles, _END]), parts[::2], strict=True):
                    between.setdefault(pair, mark)
            elif not between:
                return None
        prompt = self.spelling.of(render(["user"], True))
        header = prompt.removeprefix(self.spelling.of(render(["user"])))
        answer_headers = header.strip(), self.special_text.split(between["user", "assistant"], 1)[-1].strip()
        for role in (_START, "system"):  # Only its header tells a greeting from any other text.
            if not any(each and each in between.get((role, "assistant"), b"") for each in answer_headers):
                between.pop((role, "assistant"), None)
        plain, ending = rendered[0], between.pop(("assistant", _END))
        offsets, first = self.spelling.offsets(plain), between[_START, "user"]
        tokens = self.special.intersection([*plain, *rendered[1], *self.stops, self.bos, self.pad])
        special = any_of(map(self.spelling.__getitem__, tokens))
        asked, answered = _CONTENTS.split(prompt)[-1], between["user", "assistant"]
        if asked[: len(answered)] != answered[: len(asked)] or special.search(answered, len(asked)):
            return None  # As in Harmony, an answer has marks of its own.

        def loosely(role: str, mark: bytes) -> bytes:
            """Matches other whitespace too, so that a trainer's own version of a mark is still found."""
            words = rb"\s*".join(map(re.escape, special.sub(rb" \g<0> ", mark).split()))
            before, after = mark[: len(mark) - len(mark.lstrip())], mark[len(mark.rstrip()) :]
            return b"(?P<%b>(?:%b)?%b(?:%b)?)" % (role.encode(), before, words, after)

        def following(role: str) -> re.Pattern[bytes]:
            marks = sorted(between.items(), key=lambda each: -len(each[1]))
            found = [loosely(later, mark) for (earlier, later), mark in marks if earlier == role]
            return re.compile(b"|".join(found if role == _START else [*found, special.pattern]))

        later_turn = between["assistant", "user"].removeprefix(ending)
        turn_marks = loosely("user", later_turn), loosely("assistant", between["user", "assistant"])
        sizes = range(1, _LONGEST_OPENING)
        later = {tuple(plain[at : at + size]) for size in sizes for at in range(1, len(plain))}
        openings = [
            next((ids[:size] for size in sizes if tuple(ids[:size]) not in later), []) for ids in rendered[:2]
        ]
        through_first_mark = offsets[self.leading_bos(plain)] + len(first.rstrip())
        return Marks(
            dict(sorted(between.items(), key=lambda each: each[0][1] not in ("user", "assistant"))),
            tokens,
            {role: following(role) for role, _ in between},
            re.compile(b"|".join(turn_marks if later_turn.strip() else turn_marks[1:])),
            header,
            [*filter(None, [openings[0] or plain[: bisect_left(offsets, through_first_mark)], openings[1]])],
            not openings[0],
            plain[bisect_left(offsets, offsets[-1] - len(ending)) :],
            self.leading_bos(plain),
        )


@once
def conventions_of(inspected: InspectedModel) -> Conventions:
    return Conventions(inspected)
