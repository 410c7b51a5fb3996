"""The loss masks that a rollout gives turn by turn."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from parity.cases.logged import LoggedTurns
from parity.cases.trained_row import Span, TrainedRow, spans_of, spans_within
from parity.inputs.rollouts.joining import pairs_of
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.expected import END_OF_REASONING, PREFILLED_REASONING
from parity.inputs.trained.labels import unreadable
from parity.inputs.trained.loss_mask import may_hide_its_stop


class Masked(msgspec.Struct, frozen=True):
    """Turns that continue each other, as one sequence."""

    sequence: TrainedRow
    outputs: list[Span]
    """Where each turn's output stands, with any observation that it holds."""

    def is_plain(self, model: Conventions) -> bool:
        """Tells whether each turn trains just its sample, or nothing."""
        row = self.sequence
        prompts = zip([0, *(stop for _, stop in self.outputs)], self.outputs, strict=False)
        if row.has_misfits or any(spans_within(row.trained, end, start) for end, (start, _) in prompts):
            return False
        if may_hide_its_stop(row, model):
            return False
        for start, stop in self.outputs:
            output, spans = row.ids[start:stop], spans_within(row.trained, start, stop)
            if not spans:
                continue
            (first, last), *later = spans
            end = next((at + 1 for at, token in enumerate(output) if token in model.stops), last)
            if first or later or last < end or not all(map(model.is_blank, output[end:last])):
                return False
        return True


def joined(turns: Iterable[tuple[int, TrainedRow]]) -> list[Masked]:
    """Takes each turn as a row, after the length of its prompt."""
    found: list[Masked] = []
    for start, row in turns:
        outputs, last = [(start, len(row.ids))], found[-1].sequence if found else None
        is_next = last and len(last.ids) <= start and last.ids == row.ids[: len(last.ids)]
        if last and is_next and not last.has_misfits:
            mask = map(max, row.mask, last.mask + [0] * len(row.ids))
            row, outputs = replace(row, trained=spans_of(mask)), found.pop().outputs + outputs
        found.append(Masked(replace(row, sampled=True), outputs))
    return found


def as_turns(row: TrainedRow, model: Conventions) -> list[LoggedTurns]:
    """Splits a sequence that no chat can be read back from, if it trains just whole samples.

    Its tools cannot be read, and a template may drop the reasoning of its earlier samples.
    """
    ids, spans, spell, marks = row.ids, row.trained, model.spelling.of, model.chat
    if not (marks and model.serves_chats and spans and row.is_one_document):
        return []
    has_reasoned = spans[1:] and END_OF_REASONING.search(spell(ids[: spans[-2][1]]))
    if not (has_reasoned or model.shows_tools(spell(ids[: spans[0][0]]), False)):
        return []
    if row.labels or row.trains_padding or unreadable(row, model) or may_hide_its_stop(row, model):
        return []
    opened = set()
    for start, stop in spans:
        _, mark, prefill = spell(ids[:start]).rpartition(marks.before_an_answer)
        is_ended = model.last_token(ids[start:stop]) in model.stops or stop == len(ids)
        if not (mark and PREFILLED_REASONING.fullmatch(prefill) and is_ended):
            return []
        opened.add(prefill if prefill.strip() and not END_OF_REASONING.search(prefill) else b"\n")
    # Unless the template or the framework always writes it, the model sampled `<think>`, and it is masked.
    if b"think>" not in marks.header and (len(opened) > 1 or not opened.pop().endswith(b"\n")):
        return []
    return pairs_of([(ids[:start], ids[start:stop]) for start, stop in spans])
