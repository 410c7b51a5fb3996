"""Compares a document's loss mask with the nearest one that trains whole answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from parity.cases.trained_row import Span, TrainedRow, spans_of
from parity.inputs.trained.causes import Fault
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.expected import END_OF_REASONING, PREFILLED_REASONING, Expected, Outcome
from parity.inputs.trained.images import images_of
from parity.sequences import first_difference

TAGGED = re.compile(rb"\s*(<(\w+)>.*</\2>|```output.*```)\s*", re.DOTALL)


def mask_faults(document: Expected, ids: Outcome) -> Iterator[Fault]:
    """`ids` is what came of comparing its IDs, which shows where the answers are."""
    return _Mask(document, ids.answers or [], ids).faults()


@dataclass(frozen=True)
class _Mask:
    document: Expected
    answers: list[tuple[int, int | None]]
    ids: Outcome

    def faults(self) -> Iterator[Fault]:
        document, mask, ids = self.document, self.document.mask, self.document.row.ids
        wanted, following = [0] * len(ids), [*(start for start, _ in self.answers[1:]), None]
        for (start, stop), later in zip(self.answers, following, strict=False):
            is_unended = later is not None and (stop is None or stop >= later)
            end = later if is_unended else None if stop is None else stop + 1
            if not any(mask[start:end]):
                if later is None and self._ends_in_its_completion():
                    wanted[start:end] = [1] * len(wanted[start:end])
                continue
            if is_unended:
                yield _without_stop(document, [*mask[:end], 0].index(0, mask.index(1, start)))
                return
            first, end = self._first_trained(start), end or len(ids)
            is_ending = later is None and document.requests[-1].ends_in_an_answer and not self.ids.is_cut
            while end < len(ids) and mask[end] and (is_ending or document.model.is_blank(ids[end])):
                end += 1  # What the template writes after the stop token may be trained with it.
            wanted[first:end] = [1] * (end - first)
        for start, end in self._observations():
            wanted[start:end] = mask[start:end]
        if document.is_whole_text and not document.row.sampled:  # No model has sampled its own prompt.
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

    def _ends_in_its_completion(self) -> bool:
        """A mask may skip any whole answer but the one that the source names as the completion."""
        source, is_whole = self.document.row.source, not self.ids.is_cut
        is_named = source is not None and (source.ends_in_completion or source.prompt is not None)
        return is_named and is_whole and self.document.requests[-1].ends_in_an_answer

    def _observations(self) -> Iterator[Span]:
        """An environment may write a tool's result into a sampled answer, between a pair of tags."""
        row, spell = self.document.row, self.document.model.spelling.of
        for (_, start), (end, _) in pairwise([*row.trained, (len(row.ids), 0)] if row.sampled else ()):
            if TAGGED.fullmatch(spell(row.ids[start:end])):
                yield start, end

    def _first_trained(self, start: int) -> int:
        """A span may skip a whole reasoning block, or take in what the template writes before the answer."""
        document, text, offsets = self.document, self.document.text, self.document.offsets
        if (first := document.mask.index(1, start)) > start:
            _, *after = END_OF_REASONING.split(text[offsets[start] : offsets[first]])
            return first if len(after) == 1 and not after[0].strip() else start
        header = document.model.chat.header.strip() if document.model.chat else b""
        first = next(first for first, stop in document.row.trained if start < stop)
        before = text[offsets[first] : offsets[start]].lstrip().removeprefix(header)
        is_a_chat = document.requests[-1].route == "chat"
        # TRL's span may start within an empty think block.
        is_prefilled = any(PREFILLED_REASONING.fullmatch(each + before) for each in (b"", b"<think>"))
        return first if is_a_chat and is_prefilled else start

    def _cut_faults(self) -> Iterator[Fault]:
        """Truncation at the trainer's limit is correct where it cuts no trained answer."""
        document, row, end = self.document, self.document.row, len(self.document.mask)
        stops = [stop for start, stop in self.answers if any(document.mask[start : stop and stop + 1])]
        is_text = document.requests[-1].route == "text"
        ends_in_padding = row.padded_with in document.model.stops
        if ends_in_padding if is_text else not stops or None in stops:
            fault = _without_stop(document, end)
            # NeMo-RL marks every answer as sampled. A longer source shows that the trainer cut this one.
            is_truncated = fault.key == "sample-cut" and self.ids.lacks_its_end
            yield fault._replace(key="answer-cut") if is_truncated else fault
        elif row.sampled and not (is_text or self.ids.lacks_its_end):
            return  # A rollout may end in an observation, which no model answered.
        elif not document.may_be_truncated:
            yield Fault("never-stops" if is_text and self.answers else "row-cut", end - 1)
        elif is_text and not (document.others_stop or row.lengths):
            yield Fault("never-stops", end - 1)


def doubled_stops(document: Expected) -> list[Fault]:
    ids, model = document.row.ids, document.model
    ending = model.chat.ending if model.chat else []
    return [
        Fault("eos-doubled", second, token=ids[second])
        for first, second in pairwise(document.stops)
        if ids[first] == ids[second] != model.bos and ending.count(ids[first]) < 2
        if document.mask[second] and all(map(model.is_blank, ids[first + 1 : second]))
    ]


def _without_stop(document: Expected, end: int) -> Fault:
    """Explains a trained run that ends at `end` with no stop token."""
    row, model = document.row, document.model
    last, values = model.last_token(row.ids[:end]), {"stop IDs": sorted(model.stops)}
    if model.chat and last in model.added and last in model.chat.ending and not document.stops:
        return Fault("end-is-no-stop", end - 1, token=last, values=values)
    is_no_padding = row.padded_with in model.stops and model.pad not in (None, *model.stops)
    if row.sampled and end == len(row.ids) and not is_no_padding:
        return Fault("sample-cut", end - 1)
    if row.rejected and end == len(row.ids):
        return Fault("rejected-cut", end - 1)
    if row.padded_with in model.stops and end == len(row.ids):
        return Fault("stop-as-padding", end - 1, token=row.padded_with)
    return Fault("answer-cut", end - 1, values=values)


def may_hide_its_stop(row: TrainedRow, model: Conventions) -> bool:
    """A sample that lacks its stop token is followed by one that is marked as padding."""
    is_open = row.mask[-1:] == [1] and model.last_token(row.ids) not in model.stops
    return row.sampled and row.padded_with in model.answer_stops and is_open


def with_hidden_stop(row: TrainedRow, model: Conventions) -> TrainedRow:
    """A last stop token that the attention mask takes for padding is still learned, if it has a label."""
    stop, is_open = row.padded_with, row.trained_after and model.last_token(row.ids) not in model.stops
    if not is_open or stop is None or stop not in model.stops:
        return row
    return replace(row.with_trained_token(stop), trains_padding=row.trained_after > 1, trained_after=0)


def trained_stops(row: TrainedRow, model: Conventions) -> set[int]:
    row = with_hidden_stop(row, model)
    return {token for start, stop in row.trained for token in model.stops.intersection(row.ids[start:stop])}


def spans_without_stop(document: Expected) -> Iterator[Fault]:
    """Says what can be said of a mask where the IDs differ, and so do not show where the answers are."""
    row = document.row
    is_open = row.continued or (document.is_whole_text and document.may_be_truncated)
    pauses = {*document.seams, *images_of(document.model).unlearned(row)}
    for start, end in row.trained[: -1 if is_open else None]:
        if end not in pauses and not any(start <= at < end for at in document.stops):
            yield unended(document, end)


def unended(document: Expected, end: int) -> Fault:
    """Explains a trained span that ends at `end` and trains no stop token."""
    if end in document.stops:
        return Fault("stop-masked", end, token=document.row.ids[end])
    return _without_stop(document, end)
