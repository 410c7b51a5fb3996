"""Holds the IDs before each trained answer against the prompt that would be served, and names the cause."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, Encode
from parity.cases.trained_row import Span
from parity.records.frames import frame_prompt
from parity.sequences import first_difference
from parity.trained.conventions import Conventions
from parity.trained.documents import Document
from parity.trained.faults import Fault
from parity.trained.prompts import Prompts, Route

_RECOGNISABLE_BYTES = 24
_MOST_CUTS = 12


@dataclass(frozen=True)
class _Served:
    case: Encode | Chat
    answer: bytes
    bos: int
    ids: list[int]
    """Its IDs, after the BOS tokens or the head, which are judged apart."""


class ServedPrompts:
    """One document beside its served prompts. `side` is asked again only to explain a difference."""

    def __init__(
        self,
        document: Document,
        prompts: Prompts,
        served: Sequence[list[int] | None],
        model: Conventions,
        side: Side,
    ) -> None:
        self._document, self._prompts, self._model, self._side = document, prompts, model, side
        self._spell = model.spelling.of
        self._skipped = prompts.head or model.leading_bos(document.ids)
        self._ids = document.ids[self._skipped :]
        self._served = [
            _Served(case, answer.strip().encode(), self._bos_of(ids), self._body(ids))
            for case, answer, ids in zip(prompts.cases, prompts.answers, served, strict=True)
            if ids is not None
        ]
        self._ends = [self._end_in_document(each) for each in self._served]

    @property
    def bos(self) -> int:
        """How many BOS tokens the served prompts start with."""
        return self._served[0].bos

    @property
    def agrees(self) -> bool:
        return any(end is not None for end in self._ends)

    def _bos_of(self, ids: list[int]) -> int:
        model = self._model
        if self._prompts.route is Route.FRAME and model.profile:
            ids = frame_prompt(model.profile, ids)
        # A text that holds its own BOS is sent without a second one.
        return model.leading_bos(ids if self._prompts.route is Route.CHAT else ids[:1])

    def _body(self, ids: list[int]) -> list[int]:
        model, route = self._model, self._prompts.route
        if route is Route.FRAME and model.profile:
            ids = frame_prompt(model.profile, ids)
        while route is Route.TEXT and ids and ids[-1] in model.stops:
            ids = ids[:-1]  # How a row ends is judged by its labels.
        return ids[model.chat.head if self._prompts.head and model.chat else model.leading_bos(ids) :]

    @cached_property
    def _text(self) -> bytes:
        return self._spell(self._ids)

    @cached_property
    def _offsets(self) -> list[int]:
        return self._model.spelling.offsets(self._ids)

    @cached_property
    def _whole(self) -> list[int]:
        whole = self._prompts.whole
        return self._body(self._side.ask(whole).ids or []) if whole else []

    def _end_in_document(self, served: _Served) -> int | None:
        """Returns where the prompt ends among the stored IDs, or None if they do not start with it."""
        if self._ids[: len(served.ids)] == served.ids[: len(self._ids)]:
            return len(served.ids)
        if not self._spells(served) or self._first_respelled(served) is not None:
            return None
        return bisect_left(self._offsets, len(self._spell(served.ids)))

    def _spells(self, served: _Served) -> bool:
        text = self._spell(served.ids)
        return self._text[: len(text)] == text[: len(self._text)]

    @cached_property
    def _may_be_sampled(self) -> list[Span]:
        """The bytes of the answers, which a model may have written in any tokens."""
        document, offsets = self._document, self._offsets
        spans = [
            (offsets[max(start - self._skipped, 0)], offsets[max(stop - self._skipped, 0)])
            for start, stop in ([] if document.is_whole_text else document.trained)
        ]
        at = 0
        for answer in filter(None, (each.strip().encode() for each in self._prompts.history)):
            if (found := self._text.find(answer, at)) >= 0:
                at = found + len(answer)
                spans.append((found, at))
        return spans

    def _first_respelled(self, served: _Served) -> int | None:
        """Returns the first served token that is not stored in its place, outside the answers."""
        stored, offsets = (
            set(zip(self._offsets, self._ids, strict=False)),
            self._model.spelling.offsets(served.ids),
        )
        for at, token in enumerate(served.ids):
            start, stop = offsets[at : at + 2]
            is_last = at == len(served.ids) - 1 and self._prompts.route is not Route.TEXT
            is_sampled = not is_last and any(a < stop and start < b for a, b in self._may_be_sampled)
            if stop <= len(self._text) and (start, token) not in stored and not is_sampled:
                return at
        return None

    def faults(self) -> Iterator[Fault]:
        if served := next(self._wrong_before_trained_answers(), None):
            at = first_difference(self._ids, served.ids)
            position = self._document.start + self._skipped + min(at, len(self._ids) - 1)
            yield replace(self._explain(served), position=position, served=self.shown(served))
        elif self._has_another_answer():
            yield Fault("other-text", self._document.start + self._skipped + len(self._served[-1].ids))

    def shown(self, served: _Served | None = None) -> list[int]:
        """Returns a served prompt as it would stand in the document's place, by default the first."""
        served = served or self._served[0]
        head = self._document.ids[self._model.leading_bos(self._document.ids) : self._skipped]
        return [self._model.bos or 0] * served.bos + head + served.ids

    def _wrong_before_trained_answers(self) -> Iterator[_Served]:
        """A template may rewrite earlier turns, which does no harm where their answers are not trained."""
        wrong = [each for each, end in zip(self._served, self._ends, strict=True) if end is None]
        document = self._document
        if not wrong or document.is_whole_text or self._prompts.whole is None:
            yield from wrong
            return
        unclaimed = [span for span in document.trained if not self._follows_a_served_prompt(span)]
        texts = [self._spell(document.ids[start:stop]) for start, stop in unclaimed]
        for each in wrong:
            ends = (each.answer[:_RECOGNISABLE_BYTES], each.answer[-_RECOGNISABLE_BYTES:])
            if any(end in text for end in ends for text in texts):
                yield each
        if len(unclaimed) == len(document.trained):
            yield wrong[-1]

    def _follows_a_served_prompt(self, span: Span) -> bool:
        start, stop = (at - self._skipped for at in span)
        return any(
            end is not None and end < stop and self._model.stops.isdisjoint(self._ids[end:start])
            for end in self._ends
        )

    def _has_another_answer(self) -> bool:
        answer = self._served[-1].answer
        if self._prompts.whole is None or self._ends[-1] is None or answer in self._text:
            return False
        # Spaces are left out, since an answer that was encoded by itself gains a dummy prefix.
        whole, text, answer = (
            each.replace(b" ", b"") for each in (self._spell(self._whole), self._text, answer)
        )
        for stop in self._model.stops:
            answer = answer.removesuffix(self._model.spelling[stop])
        end = self._model.spelling[self._ids[-1]] if self._ids and self._ids[-1] in self._model.stops else b""
        return answer in whole and answer not in text and not whole.startswith(text.removesuffix(end))

    def _explain(self, served: _Served) -> Fault:
        model, text = self._model, self._spell(served.ids)
        if self._spells(served):
            return self._explain_tokens(served)
        if not model.pipeline.byte_level and (fault := self._explain_spaces(text)):
            return fault
        if self._document.ids[0] not in model.first_tokens and self._is_end_of_source():
            return Fault("start-cut", proven=True)
        if not isinstance(served.case, Chat) or self._lacks_content(text):
            return Fault("other-text")
        for state, value in (("on", True), ("off", False)):
            case = replace(
                served.case, template_kwargs=served.case.template_kwargs | {"enable_thinking": value}
            )
            ids = self._side.ask(case).ids
            if self._prompts.whole and ids and self._ids[: len(self._body(ids))] == self._body(ids):
                return Fault(f"thinking-{state}", proven=True)
        at = first_difference(self._text, text)
        is_in_an_answer = any(start <= at <= stop for start, stop in self._may_be_sampled)
        return Fault("other-history" if is_in_an_answer and self._prompts.whole is None else "other-template")

    def _is_end_of_source(self) -> bool:
        ids = self._ids[:-1] if self._ids[-1] in self._model.stops else self._ids
        return bool(ids) and self._spell(self._whole).find(self._spell(ids)) > 0

    def _lacks_content(self, served_text: bytes) -> bool:
        """Only an earlier answer's end is looked for, since a template may drop its reasoning."""
        prompts = self._prompts
        answers = [
            each.rpartition(">")[2].strip().encode()[-_RECOGNISABLE_BYTES:] for each in prompts.history
        ]
        questions = [each.strip().encode() for each in prompts.questions]
        for number, content in enumerate(questions + answers if prompts.whole else []):
            at = served_text.find(content)
            if number == 0 and at + len(content) > len(self._text):
                content = content[:_RECOGNISABLE_BYTES]  # Truncation may have taken its end.
            elif at + len(content) > len(self._text):
                continue
            if at >= 0 and content not in self._text:
                return True
        return False

    def _explain_spaces(self, served_text: bytes) -> Fault | None:
        """SentencePiece puts a space before each piece of text that it encodes."""
        stored, served = (text.replace(b" ", b"") for text in (self._text, served_text))
        if stored[: len(served)] != served[: len(stored)]:
            return None
        at = first_difference(self._text, served_text)
        token = min(bisect_right(self._offsets, at), len(self._ids)) - 1
        if token and self._ids[token - 1] in self._model.added:
            return Fault("prefix-after-special", token=self._model.piece(self._ids[token - 1]))
        is_before_a_mark = not self._model.added.isdisjoint(self._ids[token : token + 2])
        return Fault("encoded-apart") if self._text[at : at + 1] == b" " and not is_before_a_mark else None

    def _explain_tokens(self, served: _Served) -> Fault:
        """The text is the same, and is split otherwise."""
        model, at = self._model, self._first_respelled(served) or 0
        offsets, stored = model.spelling.offsets(served.ids), set(self._offsets)
        rejoins = next((later for later in range(at + 1, len(offsets)) if offsets[later] in stored), None)
        if added := [token for token in served.ids[at:rejoins][:_MOST_CUTS] if token in model.added]:
            return Fault("token-spelled-out", token=model.piece(added[0]))
        if rejoins is None and self._prompts.route is not Route.TEXT:
            count = len(served.ids) + 1
            return Fault("merged-boundary", proven=self._whole[:count] == self._ids[:count])
        first, last = (bisect_left(self._offsets, offsets[each]) for each in (at, rejoins or -1))
        if self._prompts.route is not Route.TEXT and self._splits_in_two(self._ids[first:last]):
            return Fault("encoded-apart", proven=True)
        return Fault("other-tokens")

    def _splits_in_two(self, ids: list[int]) -> bool:
        for cut in range(1, min(len(ids), _MOST_CUTS)):
            halves = [Encode(self._spell(half).decode(errors="replace")) for half in (ids[:cut], ids[cut:])]
            if [token for each in self._side.answer(halves) for token in each.ids or []] == ids:
                return True
        return False
