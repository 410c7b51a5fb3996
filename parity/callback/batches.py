"""Turns a collated batch into rows, as a file for `--trained` holds them. The batch is only read."""

from collections.abc import Container, Mapping
from itertools import pairwise
from typing import Any

from parity.cases.trained_row import REJECTED, SCORED

Row = dict[str, Any]
_LOSS = ("labels", "shift_labels", "completion_mask", "assistant_masks")
PER_TOKEN = ("input_ids", "attention_mask", "position_ids", *_LOSS)
_IGNORED = -100


def rows_of(batch: object, trainer_classes: Container[str] = ()) -> list[Row]:
    """Returns no rows for a batch without IDs. A sequence that was joined to others is a row of its own."""
    if not isinstance(batch, Mapping):
        return []
    shape = getattr(batch.get("input_ids"), "shape", ())
    if len(shape) != 2:
        return []
    # A classifier's labels, and an attention mask in four dimensions, have no value for each token.
    columns = {
        name: batch[name].tolist() for name in PER_TOKEN if getattr(batch.get(name), "shape", ()) == shape
    }
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    found = [sequence for row in rows for sequence in _sequences(row)]
    if "KTOTrainer" in trainer_classes and len(batch.get("label", ())) == len(found):
        return [row | {REJECTED: not label} for row, label in zip(found, batch["label"], strict=True)]
    is_scored = "RewardTrainer" in trainer_classes
    if is_scored or "DPOTrainer" in trainer_classes:  # The chosen answers come first.
        return [row | {REJECTED: 2 * at >= len(found), SCORED: is_scored} for at, row in enumerate(found)]
    return found


def _sequences(row: Row) -> list[Row]:
    if "position_ids" not in row or "attention_mask" in row:
        return [row]
    positions = row.pop("position_ids")
    starts = [
        place for place, position in enumerate(positions) if not place or position <= positions[place - 1]
    ]
    cuts = pairwise([*starts, len(positions)])
    sequences = [{name: values[start:end] for name, values in row.items()} for start, end in cuts]
    while len(sequences) > 1 and _is_padding(sequences[-1]):
        sequences.pop()
    for sequence in sequences[:-1] if "shift_labels" in row else ():
        sequence["shift_labels"][-1] = _IGNORED  # That label belongs to the next sequence.
    return [each | {"seq_lengths": [len(each["input_ids"])]} for each in sequences]


def _is_padding(sequence: Row) -> bool:
    labels = sequence.get("shift_labels") or sequence.get("labels") or ()
    return len(set(sequence["input_ids"])) == 1 and set(labels) <= {_IGNORED}


def spellings(row: Row) -> list[tuple[int, ...]]:
    """Returns the IDs that a data set may hold for a row: those with its padding, and those without."""
    ids, attended = row["input_ids"], row.get("attention_mask")
    if attended is None:
        return [tuple(ids)]
    return [tuple(ids), tuple(token for token, bit in zip(ids, attended, strict=True) if bit)]
