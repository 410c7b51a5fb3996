"""Compares a document's IDs with the served prompts, the last answer and its stop token."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from parity.cases import Chat, Encode
from parity.cases.contract import THINKING
from parity.cases.trained_row import Span
from parity.inputs.trained.causes import Fault
from parity.inputs.trained.expected import (
    END_OF_REASONING,
    MOST_ANSWERS,
    Expected,
    Outcome,
    Request,
)
from parity.inputs.trained.explaining import Difference
from parity.records.frames import frame_prompt
from parity.sequences import first_difference

_TOKENS_AT_A_CUT, _LONGEST_PREFILL, _END_OF_AN_ANSWER = 3, 32, 16


def compare_ids(document: Expected, request: Request) -> Outcome:
    return _Ids(document, request).compare()


def _of_an_earlier_answer(fault: Fault, case: Encode | Chat) -> Fault:
    """The row holds its last prompt as it is served, so its template is right, and any argument it names."""
    is_named = isinstance(case, Chat) and THINKING in case.template_kwargs
    if fault.key == "other-template" or (is_named and fault.key.startswith("thinking-")):
        return fault._replace(key="earlier-answer", proven=False)
    return fault


class _Ids:
    def __init__(self, document: Expected, request: Request) -> None:
        self._document, self._request, self._ids = document, request, document.row.ids
        self._model, self._spell = document.model, document.model.spelling.of
        self._is_last_request = request is document.requests[-1]
        self._whole: list[int] = []
        self._lacks_its_end = False

    def compare(self) -> Outcome:
        request, ids, model = self._request, self._ids, self._model
        if len(request.prompts) > MOST_ANSWERS:
            return Outcome(not_compared="many-answers")
        whole = None if self._document.is_sampled and request.ends_in_an_answer else request.whole
        cases = [*request.prompts, *filter(None, [whole])]
        answers = model.inspected.side.answer([case for case in cases if model.can_ask(case)])
        served = [self._as_served(each.ids) for each in answers if each.ids is not None]
        if len(served) < len(cases):
            return Outcome([] if request.is_read_back else [Fault("refused")], "refused")
        # The number of BOS tokens is compared apart, so that it hides no other fault.
        prompts = [ids[: model.leading_bos(ids)] + each[model.leading_bos(each) :] for each in served]
        self._whole = prompts.pop() if whole else []
        if request.route == "text" and model.last_token(prompts[0]) in model.stops:
            self._whole = prompts[0]
            prompts = [self._whole[: max(at for at, token in enumerate(self._whole) if token in model.stops)]]
        last, case = (
            (prompts[-1], request.prompts[-1]) if request.ends_in_an_answer else (self._whole, cases[-1])
        )
        fault = self._prompt_fault(last, case)
        if fault and self._document.is_sampled and len(self._document.row.trained) > 1:
            fault = self._fault_of_a_sample(prompts) or fault
        result = Outcome(self._bos_faults(served[0], fault))
        if fault is None:
            self._place_answers(prompts, last, result)
            # A template may end its tools with a mark of their own, at which reading the turns stops.
            if result.answers is None and not prompts and self._may_hold_tools(prompts):
                return Outcome(result.faults[:-1], "tools")
        elif self._may_hold_tools(prompts):
            result.not_compared = "tools"
        else:
            result.faults.append(fault)
            result.not_compared = fault.key if fault.key == "other-history" else None
        return result

    def _fault_of_a_sample(self, prompts: list[list[int]]) -> Fault | None:
        """Nobody chose how the model spelled an answer. What the trainer wrote around it must be right."""
        spans, rewritten = self._document.row.trained, None
        turns = list(zip(prompts, self._request.prompts, strict=True))[-len(spans) :]
        stops = [self._spell([each]) for each in self._model.special]
        for (prompt, case), ((_, end), (start, _)) in zip(turns, pairwise([(0, 0), *spans]), strict=False):
            if (at := self._departure(prompt)) is None:
                continue
            if at >= end:
                return self._prompt_fault(prompt, case)
            between = self._spell(self._ids[end:start])
            if not self._spell(prompt).endswith(tuple(stop + between for stop in stops)):
                return Fault("other-template", end, prompt)
            rewritten = rewritten or Fault("sample-rewritten", at, prompt)
        return rewritten

    def _may_hold_tools(self, prompts: list[list[int]]) -> bool:
        """A chat that was read back from its IDs lacks its tools, and so differs through no fault."""
        if not (self._request.is_read_back and self._request.route == "chat"):
            return False
        may_be_calls = bool(prompts) and self._departure(prompts[0]) is None
        return self._model.shows_tools(self._document.text, may_be_calls)

    def _as_served(self, ids: list[int]) -> list[int]:
        if self._request.route == "frame" and (profile := self._model.inspected.use.profile):
            return frame_prompt(profile, ids)
        # A text that holds its own BOS is sent without a second one.
        return ids if self._request.route == "chat" else ids[max(self._model.leading_bos(ids) - 1, 0) :]

    def _bos_faults(self, served: list[int], other: Fault | None) -> list[Fault]:
        model, request = self._model, self._request
        found, wanted = model.leading_bos(self._ids), model.leading_bos(served)
        if found == wanted or not self._is_last_request or (other and other.key == "start-cut"):
            return []
        key = "bos-lost" if found < wanted else "bos-doubled" if found > 1 else "bos-extra"
        chats_lack_it = model.serves_chats and model.chat and not model.opens_chats_with_bos
        if key == "bos-lost" and chats_lack_it and request.is_read_back and request.route != "frame":
            key = "bos-absent-for-completions"
        return [Fault(key, 0, served, model.bos, proven=not other)]

    def _prompt_fault(self, served: list[int], case: Encode | Chat) -> Fault | None:
        request, row = self._request, self._document.row
        if (at := self._departure(served)) is None:
            return None
        source = [] if request.is_read_back else self._whole
        return Difference(row, served, at, case, source, self._model, request.route == "text").explained()

    def _departure(self, served: list[int]) -> int | None:
        """Returns where the document leaves a served prompt, or None if it starts with it or ends in it."""
        document, ids, model = self._document, self._ids, self._model
        if ids[: len(served)] == served[: len(ids)]:
            return None
        first, text, wanted = first_difference(ids, served), document.text, self._spell(served)
        # A cut may leave half a character, and a word in other tokens than it has alone.
        cuts = list(document.seams if self._request.route == "text" else ())
        if self._request.is_read_back and model.last_token(ids) not in model.stops:
            text, cuts = text[: codecs.utf_8_decode(text, "ignore", False)[1]], [*cuts, len(ids)]
        if text[: len(wanted)] != wanted[: len(text)]:
            return first
        free = {at for cut in cuts for at in range(cut - _TOKENS_AT_A_CUT, cut + _TOKENS_AT_A_CUT)}
        for start, stop in self._samples() if document.row.sampled else ():
            if document.offsets[stop] < len(wanted):  # Later prompts held these very IDs.
                free.update(range(start - 1, stop))
        tokens = dict(zip(model.spelling.offsets(served), served, strict=False))
        for at in range(first, min(bisect_left(document.offsets, len(wanted)), len(ids))):
            token = tokens.get(document.offsets[at])
            if token != ids[at] and (at not in free or token in model.added):
                return at
        return None

    def _samples(self) -> Iterator[Span]:
        """With no source to say otherwise, the model also wrote the answers that this row does not train."""
        document, marks = self._document, self._model.chat
        yield from document.row.trained
        if marks and self._request.is_read_back and self._request.route == "chat":
            for found in re.finditer(re.escape(marks.before_an_answer), document.text):
                start = bisect_left(document.offsets, found.end())
                if stop := next((at for at in document.stops if at > start), None):
                    yield start + 1, stop

    def _place_answers(self, prompts: list[list[int]], last: list[int], result: Outcome) -> None:
        document, request, answers = self._document, self._request, []
        for prompt, case, answer in zip(prompts, request.prompts, request.answers, strict=True):
            length, is_free = len(self._spell(prompt)), document.is_sampled and prompt is last
            if prompt is not last and (fault := self._prompt_fault(prompt, case)):
                result.unserved = result.unserved or _of_an_earlier_answer(fault, case)
            elif length <= len(document.text):
                start = bisect_left(document.offsets, length)
                inner = 0 if is_free else len(self._model.stop_text.findall(answer.encode().rstrip()[:-1]))
                stops = document.stops[bisect_left(document.stops, start) + inner :]
                answers.append((start, stops[0] if stops else None))
                if stops and prompt is not last and self._stops_early(start, stops[0], answer):
                    result.faults.append(Fault("answer-shortened", stops[0]))
        left, fault = len(document.text) - len(self._spell(last)), None
        result.is_cut = left < 0
        if request.ends_in_an_answer and left >= 0:
            fault = self._last_answer_fault(last, *answers[-1])
            result.is_cut = answers[-1][1] is None and self._is_last_request
            result.lacks_its_end = self._lacks_its_end
        elif left > 0 and document.text.decode(errors="ignore").encode() != self._spell(last):
            fault = Fault("unknown", first_difference(self._ids, last), last)
        result.faults += [fault] if fault else []
        if fault is None or fault.key == "eos-doubled":
            result.answers = answers and self._greeting(answers[0][0]) + answers

    def _stops_early(self, start: int, stop: int, answer: str) -> bool:
        """A label may put a stop token in the place of another ID, but only after the whole answer."""
        end = answer.encode().rstrip()[-_END_OF_AN_ANSWER:]
        return self._ids[stop] not in self._model.stops and end not in self._spell(self._ids[start:stop])

    def _greeting(self, first_answer: int) -> list[tuple[int, int | None]]:
        """Places an answer that opens the chat. No prompt is served for it, but the next one holds it."""
        document, case, marks = self._document, self._request.prompts[0], self._model.chat
        if not (marks and isinstance(case, Chat) and case.messages[0].get("role") == "assistant"):
            return []
        before, header, _ = document.text.partition(marks.header or b"\0")
        start = bisect_left(document.offsets, len(before + header))
        stop = next((at for at in document.stops if at >= start), None)
        return [(start, stop)] if start < first_answer else []

    def _last_answer_fault(self, prompt: list[int], start: int, stop: int | None) -> Fault | None:
        """It must spell the source's answer. Its tokens are free, since no prompt of the row holds them."""
        ids, model, whole, spell = self._ids, self._model, self._whole, self._spell
        end, chat = len(ids) if stop is None else stop, model.chat if self._request.route == "chat" else None
        found, before = spell(ids[start:end]), spell(prompt)
        is_rendered, encode = spell(whole).startswith(before), model.inspected.side.encode
        is_a_chat = chat or (self._request.is_read_back and self._document.chat)
        rest = model.chat.ending if model.chat and is_a_chat else []
        inner = len(model.stop_text.findall(found))
        if is_rendered:
            rest = whole[bisect_left(model.spelling.offsets(whole), len(before)) :]
        stops = [at for at, token in enumerate(rest) if token in model.stops][inner:]
        ending = rest[stops[0] :] if stops else []
        is_free = self._document.is_sampled
        if not (self._request.is_read_back or is_free):
            rendered = spell(whole).removesuffix(spell(ending))[len(before) :] if is_rendered else None
            spellings = self._spellings(rendered, before)
            is_begun = any(each.startswith(found) for each in spellings)
            self._lacks_its_end = found.rstrip() not in map(bytes.rstrip, spellings)
            if found not in spellings and not (is_begun and stop is None):
                shown = whole if is_rendered else prompt + encode(self._request.answers[-1:])[0]
                at = min(first_difference(ids, shown), len(ids) - 1)
                return Fault("answer-shortened" if is_begun else "other-text", at, shown)
        elif chat and not is_free:
            mark = next((at for at in range(start, end) if ids[at] in chat.tokens), end)
            if ids[mark:end] != chat.ending[: end - mark]:
                return Fault("answer-cut", mark, ids[:mark] + chat.ending)
        extra = end + 1 + first_difference(ids[end + 1 :], ending[1:])
        # Whitespace that is not trained and that nothing follows has no effect. TRL's own templates add some.
        if any(self._document.mask[extra:]) or not all(map(model.is_blank, ids[extra:])):
            is_doubled = model.last_token(ids[:extra]) == ids[extra] == ids[end]
            return Fault(
                "eos-doubled" if is_doubled else "unknown", extra, ids[: end + 1] + ending[1:], ids[end]
            )
        return None if is_free else self._misspelled(start, end)

    def _spellings(self, rendered: bytes | None, prompt: bytes) -> set[bytes]:
        """A template may drop an answer's reasoning, or write the start of it into the generation prompt."""
        content, found = self._request.answers[-1].encode(), set() if rendered is None else {rendered}
        if rendered is None or (END_OF_REASONING.search(content) and not END_OF_REASONING.search(rendered)):
            prefill = max(size for size in range(_LONGEST_PREFILL) if prompt.endswith(content[:size]))
            found.add(content[prefill:])
        # SentencePiece puts a space before an answer that is encoded by itself.
        return found if self._model.pipeline.byte_level else found | {b" " + each for each in found}

    def _misspelled(self, start: int, end: int) -> Fault | None:
        """Finds what no tokenization of an answer may have: bytes that are no text, or a token in pieces."""
        ids, model = self._ids[start:end], self._model
        text = self._spell(ids).decode(errors="ignore")
        if end < len(self._ids) and not self._document.row.sampled and text.encode() != self._spell(ids):
            return Fault("foreign", start)
        if len(model.added_text.findall(text.encode())) > sum(token in model.added for token in ids):
            (again,) = model.inspected.side.encode([text])
            for token in again:
                if token in model.added and again.count(token) > ids.count(token):
                    return Fault("token-spelled-out", start, self._ids[:start] + again, token)
        return None
