"""Works out the IDs and the loss mask that a document must have, and compares it with them."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from parity.cases import Chat, Encode
from parity.cases.trained_row import WITHHELD, TrainedRow, spans_of
from parity.compare.chats import for_its_text, marked
from parity.compare.verdicts import Violation
from parity.inputs.trained import causes
from parity.inputs.trained.causes import Difference, Fault, text_of
from parity.inputs.trained.images import images_of
from parity.inputs.trained.reading import HOLE, Conventions
from parity.records.frames import IGNORED_LABEL, frame_prompt
from parity.sequences import first_difference

MOST_ANSWERS = 256
"""Each prompt repeats those before it, so the work grows with the square of this."""
_TOKENS_AT_A_CUT, _REPURPOSED_TOKENS, _LONGEST_PREFILL = 3, 4, 32
_END_OF_REASONING = re.compile(rb"</[\w:]*think\w*>|\[/THINK\]")
_PREFILLED_REASONING = re.compile(rb"\s*(<think>\s*(</think>\s*)?)?")
_REASONING_KEYS, _REASONING_MARKER = ("reasoning_content", "reasoning", "thinking"), "zqrjx"


@dataclass(frozen=True)
class Request:
    """What a server is asked for a document's answers."""

    route: Literal["chat", "completion", "text", "frame"]
    prompts: list[Encode | Chat]
    answers: list[str]
    whole: Encode | Chat | None = None
    """The source with its last answer. It is None for a last answer that only the row itself knows."""
    ends_in_an_answer: bool = True
    is_read_back: bool = False


def _chat_request(chat: Chat, is_read_back: bool) -> Request:
    turns = [at for at, message in enumerate(chat.messages) if at and message.get("role") == "assistant"]
    ends_in_an_answer = turns[-1:] == [len(chat.messages) - 1]
    return Request(
        "chat",
        [replace(chat, messages=chat.messages[:at], add_generation_prompt=True) for at in turns],
        [text_of(chat.messages[at]) for at in turns],
        None if is_read_back and ends_in_an_answer else chat,
        ends_in_an_answer,
        is_read_back,
    )


@dataclass
class Outcome:
    """With no fault, and no reason not to compare, a document is what it must be."""

    faults: list[Fault] = field(default_factory=list)
    not_compared: str | None = None
    answers: list[tuple[int, int | None]] | None = None
    """Where each answer starts and where its stop token is. It is None if the IDs leave that open."""
    is_cut: bool = False
    unserved: Fault | None = None
    """An earlier answer follows another prompt than is served for it, which matters if it is trained."""


@dataclass(eq=False)
class Document:
    """One conversation or text, without its padding. Packing may have spread it over several rows."""

    row: TrainedRow
    model: Conventions
    seams: tuple[int, ...] = ()
    """The positions at which another row continues it. No token predicts those."""
    may_be_truncated: bool = False
    """It fills its row, and no row nearby is longer."""
    others_stop: bool = False
    """A row nearby trains a stop token."""

    @cached_property
    def text(self) -> bytes:
        return self.model.spelling.of(self.row.ids)

    @cached_property
    def offsets(self) -> list[int]:
        return self.model.spelling.offsets(self.row.ids)

    @cached_property
    def mask(self) -> list[int]:
        return self.row.mask

    @cached_property
    def stops(self) -> list[int]:
        """Where generation would stop, by an ID or by a label that takes an ID's place."""
        stops, pairs = self.model.stops, zip(self.row.ids, self.row.labels or self.row.ids, strict=False)
        return [at for at, (token, label) in enumerate(pairs) if token in stops or label in stops]

    @property
    def is_whole_text(self) -> bool:
        """The loss covers its prompt too. No token predicts the first, so that one may be masked."""
        return any(self.mask[: max(1, self.model.leading_bos(self.row.ids)) + 1])

    @property
    def has_turns(self) -> bool:
        """Tells by its special tokens alone whether it may be a chat."""
        return not self.model.special.isdisjoint(self.row.ids[1:-1])

    @cached_property
    def chat(self) -> Chat | None:
        """The conversation that the IDs spell, if they use the chat template."""
        row = self.row
        end = row.trained[0][0] if self.is_sampled and row.trained else None
        read = None if self.model.is_frame(row) else self.model.read_chat(row.ids[:end])
        return images_of(self.model).read_back(read, row)

    @cached_property
    def _image_problem(self) -> str | None:
        return images_of(self.model).problem(self.row, lambda: self.chat)

    @property
    def is_sampled(self) -> bool:
        """The source gives the prompt. The model wrote the last answer, so any text is right for it."""
        return self.row.source is not None and self.row.source.sampled

    @cached_property
    def requests(self) -> list[Request]:
        """What the source says, and then what the IDs say where the source does not place the answers."""
        source, model, found = self.row.source, self.model, []
        if self.row.withheld is not None or not self.row.ids or self._unreadable or self._image_problem:
            return []
        if self._asked_and_answered:
            return [_chat_request(self._asked_and_answered, is_read_back=False)]
        if source and source.messages is None:
            whole = Encode((source.prompt or "") + source.text, True)
            if source.prompt is None:
                found.append(Request("text", [whole], [""], whole))
            else:
                found.append(Request("completion", [Encode(source.prompt, True)], [source.text], whole))
        elif source and source.messages and (model.inspected.use.served_as != "completions" or self.chat):
            settings = source.tools, source.template_kwargs, model.date_in(self.text)
            return [_chat_request(Chat(source.messages, False, False, *settings), is_read_back=False)]
        if model.serves_chats and self.chat:
            found.append(_chat_request(self.chat, is_read_back=True))
        elif not found or (found[0].route == "text" and not self.is_whole_text):
            found.append(self._frame_request() or self._plain_request())
        return found

    @cached_property
    def _asked_and_answered(self) -> Chat | None:
        """The source as a chat, where its prompt is the last question of the chat that the IDs spell."""
        source = self.row.source
        if not (source and source.prompt is not None and self.model.serves_chats and self.chat):
            return None
        turns = self.chat.messages
        at = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=None)
        if at is None or text_of(turns[at]).strip() != source.prompt.strip():
            return None
        pair = [{"role": "user", "content": source.prompt}, {"role": "assistant", "content": source.text}]
        return replace(self.chat, messages=turns[:at] + pair)

    @cached_property
    def marked_source(self) -> tuple[Chat, dict[str, str]] | None:
        """The source's chat with a marker after each piece of content, and what each marker stands in."""
        request = self.requests[-1] if self.requests else None
        if request is None or request.is_read_back or self.is_sampled or not isinstance(request.whole, Chat):
            return None
        messages, markers = marked(request.whole.messages)
        for key in _REASONING_KEYS if request.ends_in_an_answer else ():
            if isinstance(reasoning := messages[-1].get(key), str) and reasoning.strip():
                messages[-1][key], markers[_REASONING_MARKER] = reasoning + _REASONING_MARKER, "reasoning"
        return for_its_text(request.whole, messages), markers

    def _dropped(self, start: int, stop: int | None) -> list[Fault]:
        """Given the last answer's place, finds content that the whole chat and its last prompt both lack."""
        if self.marked_source is None:
            return []
        (chat, lost), request = self.marked_source, self.requests[-1]
        last_prompt = request.prompts[-1] if request.prompts else None
        count = len(last_prompt.messages) if isinstance(last_prompt, Chat) else 0
        for case in (chat, replace(chat, messages=chat.messages[:count], add_generation_prompt=True)):
            text = self.model.inspected.side.ask(case).text if lost else None
            lost = {marker: what for marker, what in lost.items() if text is not None and marker not in text}
        if request.ends_in_an_answer and stop is not None and any(self.mask[start:]):
            thought, *after = _END_OF_REASONING.split(request.answers[-1].encode())
            is_reasoned = after and not _PREFILLED_REASONING.fullmatch(thought)
            if is_reasoned and not _END_OF_REASONING.search(self.text, self.offsets[start]):
                lost[_REASONING_MARKER] = "reasoning"
        else:
            lost.pop(_REASONING_MARKER, None)
        return [Fault("content-dropped", values={"dropped": sorted(set(lost.values()))})] if lost else []

    def _frame_request(self) -> Request | None:
        if not (self.model.is_frame(self.row) and (profile := self.model.inspected.use.profile)):
            return None
        before, _, after = profile.fill("\0").partition("\0")
        start = self.offsets[self.row.trained[0][0]]
        prompt, records = (each.decode(errors="ignore") for each in (self.text[:start], self.text[start:]))
        found = re.search(f"{re.escape(before)}(.*){re.escape(after)}", prompt, re.S)
        return found and Request("frame", [Encode(profile.fill(found[1]))], [records], is_read_back=True)

    def _plain_request(self) -> Request:
        runs = [] if self.is_whole_text else self.row.trained
        starts = [start for at, (start, _) in enumerate(runs) if not at or start - 1 not in self.seams]
        first = self.offsets[self.model.leading_bos(self.row.ids)]
        texts = [self.text[first : self.offsets[start]] for start in starts or [len(self.row.ids)]]
        prompts: list[Encode | Chat] = [Encode(self.model.typed(text, True), True) for text in texts]
        return Request("completion" if starts else "text", prompts, [""] * len(prompts), is_read_back=True)

    @property
    def served(self) -> list[Encode | Chat]:
        """The prompts that a server would be sent."""
        return [case for each in self.requests if len(each.prompts) <= MOST_ANSWERS for case in each.prompts]

    def violations(self, keys: Container[str]) -> list[Violation]:
        """Returns the first fault that it has of each of these kinds."""
        faults = {each.key: each for each in reversed(self.outcome.faults) if each.key in keys}
        return [causes.violation(fault, self.row, self.model) for fault in faults.values()]

    def violations_of_run(self, keys: Container[str]) -> list[Violation]:
        """Returns those of these kinds that the callback noted on the row."""
        noted = ((key, tokens) for key, tokens in self.row.run_faults.items() if key in keys)
        faults = (Fault(key, token=min(tokens, default=None)) for key, tokens in noted)
        return [causes.violation(fault, self.row, self.model) for fault in faults]

    @cached_property
    def outcome(self) -> Outcome:
        row, model, result = self.row, self.model, Outcome()
        if self._unreadable:
            return Outcome([self._unreadable])
        if key := self._image_problem:
            return (
                Outcome([Fault(key, images_of(model).start(row))])
                if key in causes.KINDS
                else Outcome([], key)
            )
        if row.withheld is not None:
            return _without_text(self)
        is_plain = row.source is None and self.chat is None and not model.is_frame(row)
        if is_plain and model.serves_chats and model.chat is None:
            return Outcome(_doubled_stops(self), "unmarked")
        for request in self.requests:
            was_cut, result = result.is_cut, _Ids(self, request).compare()
            result.is_cut |= was_cut
            if result.answers is None:
                break
        if any(fault.key in ("other-text", "foreign") for fault in result.faults):
            return Outcome(result.faults[-1:])  # Whatever else such IDs seem to show follows from that.
        result.faults += _doubled_stops(self)
        if not any(self.mask[1:]):
            result.faults += [] if row.continued else [Fault("trains-nothing")]
        elif result.answers is not None and not row.scored:
            result.faults += _Mask(self, result.answers, result).faults()
        if result.answers:
            result.faults += self._dropped(*result.answers[-1])
        result.not_compared = result.not_compared or self._doubt(result)
        if row.trains_padding:
            result.faults.append(Fault("trains-padding", len(row.ids) - 1))
        is_suspect = result.faults or (model.serves_chats and not self.is_whole_text)
        if is_plain and causes.unlikely_tokens(row.ids, model) > (0 if is_suspect else _REPURPOSED_TOKENS):
            return Outcome([Fault("foreign", 0)])
        return result

    def _doubt(self, result: Outcome) -> str | None:
        """Returns why finding no fault would prove nothing."""
        if not self.requests:
            return "no-answer"
        if self.requests[-1].route != "chat" or result.answers is None:
            return None
        if not (result.answers or self.row.continued):
            return "no-answer"
        is_read = self.model.switches and not (self.row.source and self.row.source.messages)
        first = self.chat.messages[0] if is_read and self.chat else {}
        is_switched = first.get("role") == "system" and text_of(first).endswith(tuple(self.model.switches))
        return "switch" if is_switched else None

    @cached_property
    def _unreadable(self) -> Fault | None:
        """A fault after which nothing else about the row means anything."""
        row, ids, labels, stops = self.row, self.row.ids, self.row.labels or [], self.model.stops
        known = self.model.pipeline.pieces
        if unknown := set(ids).difference(known, () if row.withheld is None else [WITHHELD]):
            at = min(map(ids.index, unknown))
            return Fault("unknown-id", at, values={"the tokenizer's highest ID": max(known)})
        if HOLE in row.misfits:
            at = row.misfits[HOLE]
            is_a_stop = self.model.pad in stops.intersection(ids[at : at + 1])
            return Fault("stop-as-padding", at, token=ids[at]) if is_a_stop else Fault("attention-hole", at)
        if row.has_misfits:
            return Fault(
                "labels-differ", values={"IDs": len(ids), **(row.misfits or {"labels": len(labels)})}
            )
        given = [at for at, label in enumerate(labels) if label != IGNORED_LABEL]
        # LLaMA-Factory's `efficient_eos` trains EOS in the place of the next turn's first token.
        ends = (stop - 1 for _, stop in row.trained if labels and stop < len(ids))
        moved = {at for at in ends if labels[at] in stops and stops.isdisjoint(ids[at - 1 : at + 1])}
        wrong = next((at for at in given if labels[at] != ids[at] and at not in moved), None)
        if wrong is None:
            return None
        is_shifted = any(
            all(labels[at] == ids[at + step] for at in given if 0 <= at + step < len(ids)) for step in (1, -1)
        )
        return Fault(
            "labels-shifted" if is_shifted else "labels-differ", wrong, values={"label": labels[wrong]}
        )


class _Ids:
    """Compares a document with the prompts, the last answer and the stop token of one request."""

    def __init__(self, document: Document, request: Request) -> None:
        self._document, self._request, self._ids = document, request, document.row.ids
        self._model, self._spell = document.model, document.model.spelling.of
        self._is_last_request = request is document.requests[-1]
        self._whole: list[int] = []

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
        chats_lack_it = model.serves_chats and model.chat and model.chat.openings[0][0] != model.bos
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
        for start, stop in document.row.trained if document.row.sampled else ():
            if document.offsets[stop] < len(wanted):  # Later prompts held these very IDs.
                free.update(range(start - 1, stop))
        tokens = dict(zip(model.spelling.offsets(served), served, strict=False))
        for at in range(first, min(bisect_left(document.offsets, len(wanted)), len(ids))):
            token = tokens.get(document.offsets[at])
            if token != ids[at] and (at not in free or token in model.added):
                return at
        return None

    def _place_answers(self, prompts: list[list[int]], last: list[int], result: Outcome) -> None:
        document, request, answers = self._document, self._request, []
        for prompt, case, answer in zip(prompts, request.prompts, request.answers, strict=True):
            length, is_free = len(self._spell(prompt)), document.is_sampled and prompt is last
            if prompt is not last and (fault := self._prompt_fault(prompt, case)):
                result.unserved = result.unserved or fault
            elif length <= len(document.text):
                start = bisect_left(document.offsets, length)
                inner = 0 if is_free else len(self._model.stop_text.findall(answer.encode().rstrip()[:-1]))
                stops = document.stops[bisect_left(document.stops, start) + inner :]
                answers.append((start, stops[0] if stops else None))
        left, fault = len(document.text) - len(self._spell(last)), None
        result.is_cut = left < 0
        if request.ends_in_an_answer and left >= 0:
            fault = self._last_answer_fault(last, *answers[-1])
            result.is_cut = answers[-1][1] is None and self._is_last_request
        elif left > 0 and document.text.decode(errors="ignore").encode() != self._spell(last):
            fault = Fault("unknown", first_difference(self._ids, last), last)
        result.faults += [fault] if fault else []
        result.answers = None if fault else answers and self._greeting(answers[0][0]) + answers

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
        rest, inner = chat.ending if chat else [], len(model.stop_text.findall(found))
        if is_rendered:
            rest = whole[bisect_left(model.spelling.offsets(whole), len(before)) :]
        stops = [at for at, token in enumerate(rest) if token in model.stops][inner:]
        ending = rest[stops[0] :] if stops else []
        is_free = self._document.is_sampled
        if not (self._request.is_read_back or is_free):
            rendered = spell(whole).removesuffix(spell(ending))[len(before) :] if is_rendered else None
            spellings = self._spellings(rendered, before)
            is_begun = any(each.startswith(found) for each in spellings)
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
        if rendered is None or (_END_OF_REASONING.search(content) and not _END_OF_REASONING.search(rendered)):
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


@dataclass(frozen=True)
class _Mask:
    """Compares a document's mask with the nearest one that trains whole answers."""

    document: Document
    answers: list[tuple[int, int | None]]
    ids: Outcome

    def faults(self) -> Iterator[Fault]:
        document, mask, ids = self.document, self.document.mask, self.document.row.ids
        wanted, following = [0] * len(ids), [*(start for start, _ in self.answers[1:]), None]
        for (start, stop), later in zip(self.answers, following, strict=False):
            is_unended = later is not None and (stop is None or stop >= later)
            end = later if is_unended else None if stop is None else stop + 1
            if not any(mask[start:end]):
                continue
            if is_unended:
                yield _without_stop(document, [*mask[:end], 0].index(0, mask.index(1, start)))
                return
            first, end = self._first_trained(start), end or len(ids)
            is_ending = later is None and document.requests[-1].ends_in_an_answer and not self.ids.is_cut
            while end < len(ids) and mask[end] and (is_ending or document.model.is_blank(ids[end])):
                end += 1  # What the template writes after the stop token may be trained with it.
            wanted[first:end] = [1] * (end - first)
        if document.is_whole_text:
            first, end = document.row.trained[0]
            end = end if wanted[end - 1] and end not in document.seams else len(ids)
            wanted[first:end] = [1] * (end - first)
        for at in (0, *document.seams, *images_of(document.model).unlearned(document.row)):
            wanted[at] = mask[at]
        at, values = first_difference(mask, wanted), {"must be trained": list(map(list, spans_of(wanted)))}
        if self.ids.unserved and (document.is_whole_text or any(mask[at : at + 1])):
            yield self.ids.unserved
        elif at in document.stops and not mask[at]:
            key = "stop-as-padding" if ids[at] == document.model.pad else "stop-masked"
            yield Fault(key, at, token=ids[at], values=values)
        elif at < len(ids):
            yield Fault("prompt-trained" if mask[at] else "answer-masked", at, values=values)
        elif self.ids.is_cut and not document.row.continued:
            yield from self._cut_faults()

    def _first_trained(self, start: int) -> int:
        """A span may skip a whole reasoning block, or take in what the template writes before the answer."""
        document, text, offsets = self.document, self.document.text, self.document.offsets
        if (first := document.mask.index(1, start)) > start:
            _, *after = _END_OF_REASONING.split(text[offsets[start] : offsets[first]])
            return first if len(after) == 1 and not after[0].strip() else start
        header = document.model.chat.header.strip() if document.model.chat else b""
        first = next(first for first, stop in document.row.trained if start < stop)
        before = text[offsets[first] : offsets[start]].lstrip().removeprefix(header)
        is_a_chat = document.requests[-1].route == "chat"
        return first if is_a_chat and _PREFILLED_REASONING.fullmatch(before) else start

    def _cut_faults(self) -> Iterator[Fault]:
        """Truncation at the trainer's limit is correct where it cuts no trained answer."""
        document, row, end = self.document, self.document.row, len(self.document.mask)
        stops = [stop for start, stop in self.answers if any(document.mask[start : stop and stop + 1])]
        is_text = document.requests[-1].route == "text"
        ends_in_padding = row.padded_with in document.model.stops
        if ends_in_padding if is_text else not stops or None in stops:
            yield _without_stop(document, end)
        elif not document.may_be_truncated:
            yield Fault("never-stops" if is_text and self.answers else "row-cut", end - 1)
        elif is_text and not (document.others_stop or row.lengths):
            yield Fault("never-stops", end - 1)


def _doubled_stops(document: Document) -> list[Fault]:
    ids, model = document.row.ids, document.model
    ending = model.chat.ending if model.chat else []
    return [
        Fault("eos-doubled", second, token=ids[second])
        for first, second in pairwise(document.stops)
        if ids[first] == ids[second] != model.bos and ending.count(ids[first]) < 2
        if document.mask[second] and all(map(model.is_blank, ids[first + 1 : second]))
    ]


def _without_stop(document: Document, end: int) -> Fault:
    """Explains a trained run that ends at `end` with no stop token."""
    row, model = document.row, document.model
    last, values = model.last_token(row.ids[:end]), {"stop IDs": sorted(model.stops)}
    if model.chat and last in model.added and last in model.chat.ending and not document.stops:
        return Fault("end-is-no-stop", end - 1, token=last, values=values)
    if row.sampled and end == len(row.ids):
        return Fault("sample-cut", end - 1)
    if row.rejected and end == len(row.ids):
        return Fault("rejected-cut", end - 1)
    if row.padded_with in model.stops and end == len(row.ids):
        return Fault("stop-as-padding", end - 1, token=row.padded_with)
    return Fault("answer-cut", end - 1, values=values)


def _token_behind(key: str, document: Document) -> int | None:
    """A stored fault has only its name. The row still holds BOS and the stop tokens, which it may concern."""
    row, model = document.row, document.model
    if key.startswith("bos-"):
        return model.bos
    stops = model.stops.intersection([*row.ids[1:], row.padded_with])
    return min(stops) if len(stops) == 1 and key.startswith(("eos-", "stop-")) else None


def _without_text(document: Document) -> Outcome:
    """Gives what was found when the row was recorded, and what the shipped stop tokens add to that."""
    row, model, stored = document.row, document.model, document.row.withheld or []
    faults = [Fault(key, token=_token_behind(key, document)) for key in stored if key in causes.KINDS]
    reason = next((key for key in stored if key in causes.NOT_COMPARED and key != "plain"), None)
    if row.stops is not None:
        lost, values = sorted(set(row.stops) - model.stops), {"stop IDs": sorted(model.stops)}
        return Outcome(faults + [Fault("end-is-no-stop", token=each, values=values) for each in lost], reason)
    # The first release stored only the faults that need the text, and not where packing cut a row.
    if model.first_tokens.isdisjoint(row.ids[:1]) and (
        model.completion_bos or (model.chat and document.has_turns)
    ):
        return Outcome(faults, reason or "piece")
    faults += [Fault("bos-doubled", 0, token=model.bos)] if model.leading_bos(row.ids) > 1 else []
    is_a_truncated_text = document.is_whole_text and document.others_stop and not document.has_turns
    for _, end in row.trained:
        if model.last_token(row.ids[:end]) in model.stops or end - 1 in document.stops:
            continue
        if end in document.stops:
            faults.append(Fault("stop-masked", end, token=row.ids[end]))
        elif not is_a_truncated_text:
            faults.append(_without_stop(document, end))
    return Outcome(
        faults + _doubled_stops(document) + ([] if row.trained else [Fault("trains-nothing")]), reason
    )
