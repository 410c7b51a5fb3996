"""Finds what keeps a row from being compared as it stands, and makes a copy that can be."""

from itertools import accumulate, compress, pairwise

from msgspec.structs import replace

from parity.cases.trained_row import WITHHELD, TrainedRow, spans_of, spans_within
from parity.inputs.trained.causes import Fault
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.reading import HOLE, JUMP
from parity.records.frames import IGNORED_LABEL


def unreadable(row: TrainedRow, model: Conventions) -> list[Fault]:
    faults, ids = [], row.ids
    if unknown := _unknown_ids(row, model):
        values = {"the tokenizer's highest ID": max(model.pipeline.pieces)}
        faults.append(Fault("unknown-id", min(map(ids.index, unknown)), values=values))
    if (at := row.misfits.get(HOLE)) is not None:
        is_a_stop = model.pad in model.stops.intersection(ids[at : at + 1])
        faults.append(
            Fault("stop-as-padding", at, token=ids[at]) if is_a_stop else Fault("attention-hole", at)
        )
    if JUMP in row.misfits:
        faults.append(Fault("positions-jump", row.misfits[JUMP]))
    return [*faults, *filter(None, [_out_of_step(row, model)])]


def readable(row: TrainedRow, model: Conventions) -> TrainedRow:
    """Returns the row without such faults, so that a waiver of one hides no other."""
    if not unreadable(row, model):
        return row
    fault, lengths = _out_of_step(row, model), [] if "seq_lengths" in row.misfits else row.lengths
    fixed = replace(row, labels=None if fault else row.labels, misfits={}, lengths=lengths)
    if fault and fault.key == "labels-shifted":
        step = _shift_of(row.labels or [], row.ids)
        moved = [(start + step, stop + step) for start, stop in row.trained]
        fixed = replace(fixed, trained=spans_within(moved, 0, len(row.ids)))
    elif fault:
        fixed = replace(fixed, scored=True)  # Its loss mask is not known.
    return _without(fixed, _unknown_ids(row, model))


def _unknown_ids(row: TrainedRow, model: Conventions) -> set[int]:
    return set(row.ids).difference(model.pipeline.pieces, () if row.withheld is None else [WITHHELD])


def _without(row: TrainedRow, tokens: set[int]) -> TrainedRow:
    kept = [token not in tokens for token in row.ids]
    lengths = (sum(kept[start:stop]) for start, stop in pairwise([0, *accumulate(row.lengths)]))
    return replace(
        row,
        ids=list(compress(row.ids, kept)),
        trained=spans_of(compress(row.mask, kept)),
        lengths=list(filter(None, lengths)),
        labels=row.labels and list(compress(row.labels, kept)),
    )


def _out_of_step(row: TrainedRow, model: Conventions) -> Fault | None:
    ids, labels, stops = row.ids, row.labels or [], model.stops
    misfits = {name: length for name, length in row.misfits.items() if name not in (HOLE, JUMP)}
    if misfits or (row.labels is not None and len(labels) != len(ids)):
        return Fault("labels-differ", values={"IDs": len(ids), **(misfits or {"labels": len(labels)})})
    given = [at for at, label in enumerate(labels) if label != IGNORED_LABEL]
    # LLaMA-Factory's `efficient_eos` trains EOS in the place of the next turn's first token.
    ends = (stop - 1 for _, stop in row.trained if labels and stop < len(ids))
    moved = {at for at in ends if labels[at] in stops and stops.isdisjoint(ids[at - 1 : at + 1])}
    wrong = next((at for at in given if labels[at] != ids[at] and at not in moved), None)
    if wrong is None:
        return None
    key = "labels-shifted" if _shift_of(labels, ids) else "labels-differ"
    return Fault(key, wrong, values={"label": labels[wrong]})


def _shift_of(labels: list[int], ids: list[int]) -> int:
    """Returns 1 if each label is the ID after its own, -1 if it is the one before, and otherwise 0."""
    for step in (1, -1):
        pairs = ((label, ids[at]) for at, label in enumerate(labels, step) if 0 <= at < len(ids))
        if all(label in (token, IGNORED_LABEL) for label, token in pairs):
            return step
    return 0
