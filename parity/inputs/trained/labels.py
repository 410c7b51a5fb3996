"""Finds labels and masks that are out of step with a row's IDs, and puts them back in step."""

from msgspec.structs import replace

from parity.cases.trained_row import TrainedRow, spans_within
from parity.inputs.trained.causes import Fault
from parity.inputs.trained.reading import HOLE, Conventions
from parity.records.frames import IGNORED_LABEL


def out_of_step(row: TrainedRow, model: Conventions) -> Fault | None:
    ids, labels, stops = row.ids, row.labels or [], model.stops
    if HOLE in row.misfits:
        at = row.misfits[HOLE]
        is_a_stop = model.pad in stops.intersection(ids[at : at + 1])
        return Fault("stop-as-padding", at, token=ids[at]) if is_a_stop else Fault("attention-hole", at)
    if row.has_misfits:
        return Fault("labels-differ", values={"IDs": len(ids), **(row.misfits or {"labels": len(labels)})})
    given = [at for at, label in enumerate(labels) if label != IGNORED_LABEL]
    # LLaMA-Factory's `efficient_eos` trains EOS in the place of the next turn's first token.
    ends = (stop - 1 for _, stop in row.trained if labels and stop < len(ids))
    moved = {at for at in ends if labels[at] in stops and stops.isdisjoint(ids[at - 1 : at + 1])}
    wrong = next((at for at in given if labels[at] != ids[at] and at not in moved), None)
    if wrong is None:
        return None
    key = "labels-shifted" if _shift_of(labels, ids) else "labels-differ"
    return Fault(key, wrong, values={"label": labels[wrong]})


def in_step(row: TrainedRow, model: Conventions) -> TrainedRow:
    """Returns the row without such a fault, so that a waiver of the fault hides no other."""
    if (fault := out_of_step(row, model)) is None:
        return row
    labels, lengths = row.labels or [], [] if "seq_lengths" in row.misfits else row.lengths
    row = replace(row, labels=None, misfits={}, lengths=lengths)
    if fault.key != "labels-shifted":
        return replace(row, scored=True)  # Its loss mask is not known.
    step = _shift_of(labels, row.ids)
    moved = [(start + step, stop + step) for start, stop in row.trained]
    return replace(row, trained=spans_within(moved, 0, len(row.ids)))


def _shift_of(labels: list[int], ids: list[int]) -> int:
    """Returns 1 if each label is the ID after its own, -1 if it is the one before, and otherwise 0."""
    for step in (1, -1):
        pairs = ((label, ids[at]) for at, label in enumerate(labels, step) if 0 <= at < len(ids))
        if all(label in (token, IGNORED_LABEL) for label, token in pairs):
            return step
    return 0
