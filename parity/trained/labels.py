"""The rules for what a row trains. They need only its mask and its special tokens."""

from collections.abc import Iterator
from itertools import pairwise

from parity.cases.trained_row import TrainedRow
from parity.records.frames import IGNORED_LABEL
from parity.trained.conventions import Conventions
from parity.trained.documents import Document, without_padding
from parity.trained.faults import Fault


def label_faults(row: TrainedRow, model: Conventions) -> Iterator[Fault]:
    if row.labels is not None and (fault := _out_of_step(row, row.labels, model)):
        yield fault
    elif not any(stop > 1 for _, stop in row.trained):
        yield Fault("trains-nothing")
    start, stop = without_padding(row, model)
    is_in_the_row = bool(row.trained) and (row.trained[0][0] < start or row.trained[-1][1] > stop)
    has_a_mask = row.trained != [(0, len(row.ids))]
    if row.trains_padding or (is_in_the_row and has_a_mask):
        yield Fault("trains-padding", min(stop, len(row.ids) - 1))


def _out_of_step(row: TrainedRow, labels: list[int], model: Conventions) -> Fault | None:
    ids = row.ids
    if len(labels) != len(ids):
        return Fault("labels-differ", values={"IDs": len(ids), "labels": len(labels)})
    given = [at for at, label in enumerate(labels) if label != IGNORED_LABEL]
    # LLaMA-Factory's `efficient_eos` trains EOS in the place of the next turn's first token.
    ends = {stop - 1 for start, stop in row.trained if stop - start > 1 and labels[stop - 1] in model.stops}
    differing = [at for at in given if labels[at] != ids[at]]
    if not differing or (ends.issuperset(differing) and ids[-1] in model.stops):
        return None
    is_shifted = any(
        all(labels[at] == ids[at + step] for at in given if 0 <= at + step < len(ids)) for step in (1, -1)
    )
    at = differing[0]
    return Fault("labels-shifted" if is_shifted else "labels-differ", at, values={"label": labels[at]})


def stop_positions(row: TrainedRow, document: Document, model: Conventions) -> list[int]:
    """Returns where generation would stop, by the IDs or by a label that takes an ID's place."""
    tokens = document.ids
    if row.labels is not None:
        labels = row.labels[document.start :]
        tokens = [
            each if label == IGNORED_LABEL else label for each, label in zip(tokens, labels, strict=False)
        ]
    return [at for at, token in enumerate(tokens) if token in model.stops]


def doubled_stops(document: Document, stops: list[int], model: Conventions) -> Iterator[Fault]:
    ids, ending = document.ids, model.chat.ending if model.chat else []
    for first, second in pairwise(stops):
        token = ids[first]
        is_by_design = token == model.bos or ending.count(token) > 1
        is_doubled = ids[second] == token and all(map(model.is_blank, ids[first + 1 : second]))
        if is_doubled and document.trains(second) and not is_by_design:
            yield Fault("eos-doubled", document.start + second, token=model.piece(token))


def unfinished_answers(
    row: TrainedRow, document: Document, stops: list[int], ends_in_an_answer: bool, model: Conventions
) -> Iterator[Fault]:
    """Each trained run must lead to a trained stop. A part in between, such as reasoning, may be masked."""
    ids = document.ids
    for start, stop in document.trained:
        last = stop - 1
        while (
            last > start and last not in stops and (model.is_blank(ids[last]) or ids[last] in model.special)
        ):
            last -= 1
        following = next((at for at in stops if at >= last), None)
        if following is None:
            if fault := _without_stop(row, document, stop, ends_in_an_answer, model):
                yield fault
        elif not document.trains(following):
            is_next = all(map(model.is_blank, ids[stop:following]))
            kind = (
                "stop-as-padding"
                if ids[following] == model.pad and following == len(ids) - 1
                else "stop-masked"
            )
            if row.sampled and not is_next:
                yield Fault("sample-cut", document.start + stop - 1)
            else:
                yield Fault(kind, document.start + following, token=model.piece(ids[following]))


def _without_stop(
    row: TrainedRow, document: Document, stop: int, ends_in_an_answer: bool, model: Conventions
) -> Fault | None:
    ids, position = document.ids, document.start + stop - 1
    last = next((token for token in reversed(ids[:stop]) if not model.is_blank(token)), None)
    closes_turns = model.chat is not None and last in model.chat.ending and last in model.added
    if last is not None and closes_turns and ends_in_an_answer and model.stops.isdisjoint(ids):
        return Fault(
            "end-is-no-stop", position, token=model.piece(last), values={"stop IDs": sorted(model.stops)}
        )
    if row.sampled:
        return Fault("sample-cut", position)
    if document.padded_with is not None and document.padded_with in model.stops:
        return Fault("stop-as-padding", position, token=model.piece(document.padded_with))
    if ends_in_an_answer and not document.ends_a_pack:
        return Fault("answer-cut", position, values={"stop IDs": sorted(model.stops)})
    return Fault("never-stops", position, values={"stop IDs": sorted(model.stops)})
