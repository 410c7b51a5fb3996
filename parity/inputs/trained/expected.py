"""Works out the IDs and the loss mask that a document must have, and compares it with them."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from parity.cases import Answer, Chat, Encode
from parity.cases.trained_row import WITHHELD, TrainedRow, spans_of
from parity.compare.verdicts import Violation
from parity.inputs.trained.causes import (
    KINDS,
    NOT_COMPARED,
    Difference,
    Fault,
    FaultKind,
    text_of,
    unlikely_tokens,
)
from parity.inputs.trained.reading import Conventions
from parity.records.frames import IGNORED_LABEL, frame_prompt
from parity.redaction import private
from parity.sequences import first_difference

MOST_ANSWERS = 256
"""Each prompt repeats those before it, so the work grows with the square of this."""
_TOKENS_AT_A_CUT, _REPURPOSED_PLACEHOLDERS, _LONGEST_PREFILL = 3, 4, 32
_END_OF_REASONING = re.compile(rb"</[\w:]*think\w*>|\[/THINK\]")
_PREFILLED_REASONING = re.compile(rb"\s*(<think>\s*(</think>\s*)?)?")
_TOOLS = re.compile(rb"""["'](parameters|arguments)["']\s*:""")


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


@dataclass
class Comparison:
    faults: list[Fault] = field(default_factory=list)
    not_compared: str | None = None
    answers: list[tuple[int, int | None]] | None = None
    """Where each answer starts and where its stop token is. It is None if the IDs leave that open."""
    is_cut: bool = False
    unserved: Fault | None = None
    """An earlier answer stands after another prompt than is served for it, which matters if it is trained."""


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
    def stops(self) -> list[int]:
        """Where generation would stop, by an ID or by a label that takes an ID's place."""
        stops, labels = self.model.stops, self.row.labels or self.row.ids
        pairs = zip(self.row.ids, labels, strict=False)
        return [at for at, (token, label) in enumerate(pairs) if token in stops or label in stops]

    @property
    def is_whole_text(self) -> bool:
        """The loss covers its prompt too. No token predicts the first, so that one may be masked."""
        trained = self.row.trained
        return bool(trained) and trained[0][0] <= max(1, self.model.leading_bos(self.row.ids))

    @cached_property
    def is_frame(self) -> bool:
        """It is a table's training frame: a prompt, and then records between BOS and EOS."""
        return is_frame(self.row, self.model)

    @cached_property
    def chat(self) -> Chat | None:
        """The conversation that the IDs spell, if they use the chat template."""
        is_readable = self.row.ids and self.row.withheld is None and not self.is_frame
        return self.model.read_chat(self.row.ids) if is_readable else None

    @cached_property
    def requests(self) -> list[Request]:
        """What the source says, and then what the IDs say where the source does not place the answers."""
        row, source, model = self.row, self.row.source, self.model
        if row.withheld is not None or not row.ids or self.unreadable:
            return []
        if (
            source
            and source.messages is not None
            and (model.inspected.use.served_as != "completions" or self.chat)
        ):
            date = model.date_in(self.text)
            return [_of_chat(Chat(source.messages, False, False, source.tools, source.template_kwargs, date))]
        found = []
        if source and source.messages is None:
            whole = Encode((source.prompt or "") + source.text, True)
            if source.prompt is None:
                found.append(Request("text", [whole], [""], whole))
            else:
                found.append(Request("completion", [Encode(source.prompt, True)], [source.text], whole))
        if model.serves_chats and self.chat:
            found.append(_of_chat(self.chat, is_read_back=True))
        elif not found or (found[0].route == "text" and not self.is_whole_text):
            found.append(self._frame() or self._plain())
        return found

    def _frame(self) -> Request | None:
        if not (self.is_frame and (profile := self.model.inspected.use.profile)):
            return None
        before, _, after = profile.fill("\0").partition("\0")
        start = self.offsets[self.row.trained[0][0]]
        prompt, records = (each.decode(errors="ignore") for each in (self.text[:start], self.text[start:]))
        found = re.search(f"{re.escape(before)}(.*){re.escape(after)}", prompt, re.S)
        return found and Request("frame", [Encode(profile.fill(found[1]))], [records], is_read_back=True)

    def _plain(self) -> Request:
        gaps = {seam + 1 for seam in self.seams}  # The label at a seam may be masked inside an answer.
        runs = [] if self.is_whole_text else self.row.trained
        starts = [start for at, (start, _) in enumerate(runs) if not at or start not in gaps]
        first = self.offsets[self.model.leading_bos(self.row.ids)]
        texts = [self.text[first : self.offsets[start]] for start in starts or [len(self.row.ids)]]
        prompts: list[Encode | Chat] = [Encode(self.model.typed(text, True), True) for text in texts]
        return Request("completion" if starts else "text", prompts, [""] * len(prompts), is_read_back=True)

    @property
    def served(self) -> list[Encode | Chat]:
        """The prompts that a server would be sent."""
        prompts = [each.prompts for each in self.requests if len(each.prompts) <= MOST_ANSWERS]
        return [case for cases in prompts for case in cases]

    @property
    def asks(self) -> list[Encode | Chat]:
        cases = [*self.served, *(each.whole for each in self.requests if each.whole)]
        return list(filter(self._can_ask, cases))

    def _can_ask(self, case: Encode | Chat) -> bool:
        side = self.model.inspected.side  # A server prints its own date, and not that of the rows.
        return side.can(case) and not (
            self.model.date_formats and side.info.live_clock and isinstance(case, Chat)
        )

    @cached_property
    def unreadable(self) -> Fault | None:
        """A fault after which nothing else about the row means anything."""
        row, known = self.row, self.model.pipeline.pieces
        unknown = set(row.ids).difference(known, () if row.withheld is None else [WITHHELD])
        if unknown:
            at = next(at for at, token in enumerate(row.ids) if token in unknown)
            return Fault("unknown-id", at, values={"the tokenizer's highest ID": max(known)})
        labels, ids, stops = row.labels, row.ids, self.model.stops
        if row.misfits or (labels is not None and len(labels) != len(ids)):
            return Fault(
                "labels-differ", values={"IDs": len(ids), **(row.misfits or {"labels": len(labels or ())})}
            )
        if labels is None:
            return None
        given = [at for at, label in enumerate(labels) if label != IGNORED_LABEL]
        # LLaMA-Factory's `efficient_eos` trains EOS in the place of the next turn's first token.
        ends = {stop - 1 for _, stop in row.trained if labels[stop - 1] in stops and stop < len(ids)}
        differing = [
            at
            for at in given
            if labels[at] != ids[at] and not (at in ends and stops.isdisjoint(ids[at - 1 : at + 1]))
        ]
        if not differing:
            return None
        is_shifted = any(
            all(labels[at] == ids[at + step] for at in given if 0 <= at + step < len(ids)) for step in (1, -1)
        )
        key = "labels-shifted" if is_shifted else "labels-differ"
        return Fault(key, differing[0], values={"label": labels[differing[0]]})

    @cached_property
    def outcome(self) -> Comparison:
        """Every fault of the document. With none, and no reason not to compare, it is what it must be."""
        row, model = self.row, self.model
        if self.unreadable:
            return Comparison([self.unreadable])
        if row.withheld is not None:
            return self._without_text()
        result = Comparison()
        for request in self.requests:
            earlier, result = result, self._compare(request)
            result.is_cut |= earlier.is_cut
            if result.answers is None:
                break
        keys = {fault.key for fault in result.faults}
        if keys & {"other-text", "foreign"}:  # Whatever else such IDs seem to show follows from that.
            return Comparison(result.faults[-1:])
        if "eos-doubled" not in keys:
            result.faults += self._doubled_stops()
        if not any(stop > 1 for _, stop in row.trained):
            result.faults += [] if row.continued else [Fault("trains-nothing")]
        elif result.answers is not None:
            result.faults += self._mask_faults(result.answers, result)
        if row.trains_padding:
            result.faults.append(Fault("trains-padding", len(row.ids) - 1))
        if row.source is None and self.chat is None and row.ids:
            is_suspect = bool(result.faults) or (
                model.serves_chats and not self.is_frame and not self.is_whole_text
            )
            if unlikely_tokens(row.ids, model) > (0 if is_suspect else _REPURPOSED_PLACEHOLDERS):
                return Comparison([Fault("foreign", 0)])
        return result

    def _compare(self, request: Request) -> Comparison:
        row, ids, model = self.row, self.row.ids, self.model
        if len(request.prompts) > MOST_ANSWERS:
            return Comparison(not_compared="many-answers")
        cases = [*request.prompts, *filter(None, [request.whole])]
        answers = (
            [each.ids for each in model.inspected.side.answer(cases)]
            if all(map(self._can_ask, cases))
            else [None]
        )
        if None in answers:
            return Comparison([] if request.is_read_back else [Fault("refused")], "refused")
        served = [self._as_served(each or [], request) for each in answers]
        # The number of BOS tokens is compared apart, so that it hides no other fault.
        bos, served_bos = model.leading_bos(ids), model.leading_bos(served[0])
        shown, served = served[0], [ids[:bos] + each[model.leading_bos(each) :] for each in served]
        whole = served.pop() if request.whole else []
        prompt, case = (served[-1], request.prompts[-1]) if request.ends_in_an_answer else (whole, cases[-1])
        if request.route == "text" and model.last_token(prompt) in model.stops:
            whole, prompt = (
                prompt,
                prompt[: max(at for at, token in enumerate(prompt) if token in model.stops)],
            )
            served = [prompt]

        def fault_in(prompt: list[int], case: Encode | Chat) -> Fault | None:
            at, source = self._departure(prompt, request), [] if request.is_read_back else whole
            return None if at is None else Difference(ids, prompt, at, case, source, model).explained()

        result, fault = Comparison(), fault_in(prompt, case)
        if fault and request.is_read_back and request.route == "chat":
            if _TOOLS.search(self.text):
                return Comparison(not_compared="tools")
            if fault.key == "other-history" and (row.source or row.lengths) and not row.sampled:
                fault = fault._replace(key="other-template")
            result.not_compared = "other-history" if fault.key == "other-history" else None
        if bos != served_bos and request is self.requests[-1] and not (fault and fault.key == "start-cut"):
            result.faults.append(
                Fault(self._bos_key(bos, served_bos, request), 0, shown, model.bos, not fault)
            )
        if fault:
            result.faults.append(fault)
            return result
        result.answers, result.is_cut = [], len(self.text) < len(model.spelling.of(prompt))
        for each, earlier_case, answer in zip(served, request.prompts, request.answers, strict=True):
            length = len(model.spelling.of(each))
            if each is not prompt and (fault := fault_in(each, earlier_case)):
                result.unserved = result.unserved or fault
            elif length <= len(self.text):
                start = bisect_left(self.offsets, length)
                inner = len(
                    model.stop_text.findall(answer.encode().rstrip(), 0, len(answer.encode().rstrip()) - 1)
                )
                result.answers.append(
                    (start, next(iter(self.stops[bisect_left(self.stops, start) + inner :]), None))
                )
        if request.ends_in_an_answer and not result.is_cut:
            self._compare_last_answer(request, prompt, whole, result)
        elif not request.ends_in_an_answer and len(ids) > (
            end := bisect_left(self.offsets, len(model.spelling.of(prompt)))
        ):
            result.faults.append(Fault("unknown", end, prompt))
        return result

    def _as_served(self, ids: list[int], request: Request) -> list[int]:
        if request.route == "frame" and (profile := self.model.inspected.use.profile):
            return frame_prompt(profile, ids)
        # A text that holds its own BOS is sent without a second one.
        return ids if request.route == "chat" else ids[max(self.model.leading_bos(ids) - 1, 0) :]

    def _bos_key(self, bos: int, served_bos: int, request: Request) -> str:
        model = self.model
        if bos > served_bos:
            return "bos-doubled" if bos > 1 else "bos-extra"
        is_only_for_completions = model.serves_chats and model.chat and model.chat.openings[0][0] != model.bos
        is_plain = request.is_read_back and request.route in ("text", "completion")
        return "bos-absent-for-completions" if is_plain and is_only_for_completions else "bos-lost"

    def _departure(self, served: list[int], request: Request) -> int | None:
        """Returns where the document leaves a served prompt, or None if it starts with it or ends in it."""
        ids, model, text = self.row.ids, self.model, self.text
        if ids[: len(served)] == served[: len(ids)]:
            return None
        first, wanted = first_difference(ids, served), model.spelling.of(served)
        is_open = request.is_read_back and model.last_token(ids) not in model.stops
        if is_open:  # A cut may leave half a character, and the last word in other tokens than it has alone.
            text = text[: codecs.utf_8_decode(text, "ignore", False)[1]]
        if text[: len(wanted)] != wanted[: len(text)]:
            return first
        cuts = [*(self.seams if request.route == "text" else ()), *([len(ids)] if is_open else [])]
        free = {at for cut in cuts for at in range(cut - _TOKENS_AT_A_CUT, cut + _TOKENS_AT_A_CUT)}
        if self.row.sampled:  # The sampled IDs stood in the later prompts, and were not encoded again.
            free.update(
                at
                for start, stop in self.row.trained
                if self.offsets[stop] < len(wanted)
                for at in range(start - 1, stop)
            )
        tokens = dict(zip(model.spelling.offsets(served), served, strict=False))
        for at in range(first, min(bisect_left(self.offsets, len(wanted)), len(ids))):
            token = tokens.get(self.offsets[at])
            if token != ids[at] and (at not in free or token in model.added):
                return at
        return None

    def _compare_last_answer(
        self, request: Request, prompt: list[int], whole: list[int], result: Comparison
    ) -> None:
        """It must spell the source's answer. Its tokens are free, since no prompt of the row holds them."""
        assert result.answers
        ids, model, (start, stop) = self.row.ids, self.model, result.answers[-1]
        spell, end = model.spelling.of, len(ids) if stop is None else stop
        found, ending = (
            spell(ids[start:end]),
            model.chat.ending if model.chat and request.route == "chat" else [],
        )
        offsets, length = model.spelling.offsets(whole), len(spell(prompt))
        has_answer = spell(whole).startswith(spell(prompt))
        rest = whole[bisect_left(offsets, length) :] if has_answer else ending
        stops = [at for at, token in enumerate(rest) if token in model.stops][
            len(model.stop_text.findall(found)) if has_answer else 0 :
        ]
        tail, fault = rest[stops[0] + 1 :] if stops else [], None
        if not request.is_read_back:
            after = len(spell(rest[stops[0] :])) if stops else 0
            rendered = spell(whole)[length : offsets[-1] - after] if has_answer else None
            spellings = self._spellings(rendered, request.answers[-1].encode(), spell(prompt))
            is_begun = any(each.startswith(found) for each in spellings)
            if found not in spellings and not (is_begun and stop is None):
                shown = whole if has_answer else prompt + model.inspected.side.encode(request.answers[-1:])[0]
                at = min(first_difference(ids, shown), len(ids) - 1)
                fault = Fault("answer-shortened" if is_begun else "other-text", at, shown)
        elif request.route == "chat" and model.chat:
            marks = [at for at in range(start, end) if ids[at] in model.chat.tokens]
            if marks and ids[marks[0] : end] != ending[: end - marks[0]]:
                fault = Fault("answer-cut", marks[0], ids[: marks[0]] + ending)
        fault = fault or self._misspelled(start, end, is_whole=stop is not None)
        extra = end + 1 + first_difference(ids[end + 1 :], tail)
        # Whitespace that is not trained and that nothing follows has no effect. TRL's own templates add some.
        is_inert = all(map(model.is_blank, ids[extra:])) and not any(self.row.mask[extra:])
        if not fault and not is_inert:
            key = (
                "eos-doubled"
                if stop is not None and model.last_token(ids[: extra + 1]) == ids[extra] == ids[end]
                else "unknown"
            )
            fault = Fault(key, extra, ids[: end + 1] + tail, ids[end])
        if fault:
            result.faults.append(fault)
            result.answers = None
        result.is_cut = stop is None and request is self.requests[-1]

    def _spellings(self, rendered: bytes | None, content: bytes, prompt: bytes) -> set[bytes]:
        """A template may drop an answer's reasoning, or write the start of it into the generation prompt."""
        prefill = max(size for size in range(_LONGEST_PREFILL) if prompt.endswith(content[:size]))
        found = set() if rendered is None else {rendered}
        if rendered is None or (_END_OF_REASONING.search(content) and not _END_OF_REASONING.search(rendered)):
            found.add(content[prefill:])
        # SentencePiece puts a space before an answer that is encoded by itself.
        return found if self.model.pipeline.byte_level else found | {b" " + each for each in found}

    def _misspelled(self, start: int, end: int, is_whole: bool) -> Fault | None:
        """Finds what no tokenization of an answer may have: bytes that are no text, or a token in pieces."""
        ids, model = self.row.ids[start:end], self.model
        text = model.spelling.of(ids)
        if is_whole and not self.row.sampled and text.decode(errors="ignore").encode() != text:
            return Fault("foreign", start)
        if len(model.added_text.findall(text)) > sum(token in model.added for token in ids):
            again = model.inspected.side.encode([text.decode(errors="ignore")])[0]
            for token in again:
                if token in model.added and again.count(token) > ids.count(token):
                    return Fault("token-spelled-out", start, self.row.ids[:start] + again, token)
        return None

    def _doubled_stops(self) -> list[Fault]:
        ids, model = self.row.ids, self.model
        ending = model.chat.ending if model.chat else []
        return [
            Fault("eos-doubled", second, token=ids[second])
            for first, second in pairwise(self.stops)
            if ids[first] == ids[second] != model.bos and ending.count(ids[first]) < 2
            if all(map(model.is_blank, ids[first + 1 : second])) and self.row.mask[second]
        ][:1]

    def _mask_faults(self, answers: list[tuple[int, int | None]], compared: Comparison) -> Iterator[Fault]:
        row, ids, mask = self.row, self.row.ids, self.row.mask
        wanted, limits = [0] * len(ids), [*(start for start, _ in answers[1:]), len(ids) + 1]
        for (start, stop), limit in zip(answers, limits, strict=False):
            end = len(ids) if stop is None else stop + 1
            if not any(mask[start : min(end, limit - 1 if limit <= len(ids) else limit)]):
                continue
            if limit <= len(ids) and (stop is None or stop >= limit):
                yield self._without_stop(
                    start + [*mask[start:limit], 0].index(0, mask.index(1, start) - start)
                )
                return
            first = self._first_trained(start, mask)
            is_last = limit > len(ids) and self.requests[-1].ends_in_an_answer
            while end < len(ids) and mask[end] and (is_last or self.model.is_blank(ids[end])):
                end += 1
            wanted[first:end] = [1] * (end - first)
        if self.is_whole_text:
            first, stop = row.trained[0]
            stop = stop if wanted[stop - 1] and stop not in self.seams else len(ids)
            wanted[first:stop] = [1] * (stop - first)
        for at in (0, *self.seams):
            wanted[at] = mask[at]
        at = first_difference(mask, wanted)
        if compared.unserved and (self.is_whole_text or (at < len(ids) and mask[at])):
            yield compared.unserved
        elif at < len(ids):
            key = "prompt-trained" if mask[at] else "answer-masked"
            if at in self.stops and not mask[at]:
                key = (
                    "stop-as-padding"
                    if ids[at] == self.model.pad and (self.is_whole_text or at == len(ids) - 1)
                    else "stop-masked"
                )
            yield Fault(
                key,
                at,
                token=ids[at] if at in self.stops else None,
                values={"must be trained": spans_of(wanted)},
            )
        elif compared.is_cut and not row.continued:
            yield from self._cut(answers, mask)

    def _first_trained(self, start: int, mask: list[int]) -> int:
        """A span may skip a whole reasoning block, or take in what the template writes before the answer."""
        first = mask.index(1, start)
        if first > start:
            _, *after = _END_OF_REASONING.split(self.text[self.offsets[start] : self.offsets[first]])
            return first if len(after) == 1 and not after[0].strip() else start
        header = self.model.chat.header.strip() if self.model.chat else b""
        first = next(first for first, stop in self.row.trained if first <= start < stop)
        before = self.text[self.offsets[first] : self.offsets[start]].lstrip().removeprefix(header)
        return (
            first if self.requests[-1].route == "chat" and _PREFILLED_REASONING.fullmatch(before) else start
        )

    def _cut(self, answers: list[tuple[int, int | None]], mask: list[int]) -> Iterator[Fault]:
        """Truncation at the trainer's limit is correct where it cuts no trained answer."""
        row, count = self.row, len(self.row.ids)
        is_in_an_answer = bool(answers) and answers[-1][1] is None and any(mask[answers[-1][0] :])
        if self.requests[-1].route == "text":
            if row.padded_with in self.model.stops:
                yield self._without_stop(count)
            elif not (self.may_be_truncated and (self.others_stop or row.lengths)):
                yield Fault("never-stops" if answers or self.may_be_truncated else "row-cut", count - 1)
        elif is_in_an_answer or not any(stop is not None and mask[stop] for _, stop in answers):
            yield self._without_stop(count)
        elif not self.may_be_truncated:
            yield (
                Fault("stop-as-padding", count - 1, token=row.padded_with)
                if row.padded_with in self.model.stops and self.is_whole_text
                else Fault("row-cut", count - 1)
            )

    def _without_stop(self, end: int) -> Fault:
        """Explains a trained run that ends at `end` with no stop token."""
        row, model = self.row, self.model
        last, values = model.last_token(row.ids[:end]), dict[str, object]({"stop IDs": sorted(model.stops)})
        if model.chat and last in model.added and last in model.chat.ending and not self.stops:
            return Fault("end-is-no-stop", end - 1, token=last, values=values)
        if row.sampled and end == len(row.ids):
            return Fault("sample-cut", end - 1)
        if row.padded_with in model.stops and end == len(row.ids):
            return Fault("stop-as-padding", end - 1, token=row.padded_with)
        return Fault("answer-cut", end - 1, values=values)

    def _without_text(self) -> Comparison:
        """Gives what was found when the row was recorded, and what the shipped stop tokens add to that."""
        row, model, stored = self.row, self.model, self.row.withheld or []
        faults = [Fault(key) for key in stored if key in KINDS]
        reason = next((key for key in stored if key in NOT_COMPARED and key != "plain"), None)
        if row.stops is not None:
            values = dict[str, object]({"stop IDs": sorted(model.stops)})
            lost = [token for token in row.stops if token not in model.stops]
            return Comparison(
                faults + [Fault("end-is-no-stop", token=each, values=values) for each in lost[:1]], reason
            )
        # The first release stored only the faults that need the text, and not where packing cut a row.
        if (
            model.first_tokens
            and row.ids[:1]
            and row.ids[0] not in model.first_tokens
            and (model.completion_bos or self.has_turns)
        ):
            return Comparison(faults, reason or "piece")
        if model.leading_bos(row.ids) > 1:
            faults.append(Fault("bos-doubled", 0, token=model.bos))
        for _, end in row.trained:
            if model.last_token(row.ids[:end]) in model.stops or end - 1 in self.stops:
                continue
            if end in self.stops:
                faults.append(Fault("stop-masked", end, token=row.ids[end]))
            elif self.has_turns or not (self.is_whole_text and self.may_be_truncated and self.others_stop):
                faults.append(self._without_stop(end))
        return Comparison(
            [*faults, *self._doubled_stops(), *([] if row.trained else [Fault("trains-nothing")])], reason
        )

    @property
    def has_turns(self) -> bool:
        """Tells by its special tokens alone whether it may be a chat."""
        return not self.model.special.isdisjoint(self.row.ids[1:-1])

    def violations(self, kinds: Mapping[str, FaultKind]) -> Iterator[Violation]:
        """Yields the first fault of each of these kinds."""
        for fault in {each.key: each for each in reversed(self.outcome.faults) if each.key in kinds}.values():
            kind, sides = kinds[fault.key], {"trained": Answer(self.row.ids, mask=self.row.mask)}
            token = (
                "a special token"
                if fault.token is None
                else private(self.model.inspected.piece(fault.token), "a special token")
            )
            yield Violation(
                kind.summary.format(token=token),
                fault.key,
                sides if fault.served is None else {"served": Answer(fault.served), **sides},
                fault.values or {},
                kind.proof if fault.proven else None,
                kind.cause,
                kind.fix,
                kind.stage,
                kind.seen,
                case=self.row,
                position=fault.position,
            )


def _of_chat(chat: Chat, is_read_back: bool = False) -> Request:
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


def is_frame(row: TrainedRow, model: Conventions) -> bool:
    profile = model.inspected.use.profile
    if profile is None or row.source is not None or len(row.trained) != 1:
        return False
    start = row.trained[0][0]
    opening = row.ids[start : start + 3]
    is_record = model.spelling.of(opening[1:]).lstrip().startswith(b"{") or opening[1:2] == [WITHHELD]
    return start > 1 and opening[0] == profile.bos_id and is_record
