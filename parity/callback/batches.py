"""Turns a collated batch into rows, as a file for `--trained` holds them. The batch is only read."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from parity.cases.trained_row import REJECTED, SCORED
from parity.inputs.trained.answers import whole_pair

Row = dict[str, Any]
_LOSS = ("labels", "shift_labels", "completion_mask", "assistant_masks")
PER_TOKEN = ("input_ids", "attention_mask", "position_ids", "token_type_ids", *_LOSS)
_IGNORED = -100
_ASYNCHRONOUS = ("AsyncGRPOTrainer", "AsyncDistillationTrainer")
"""Their batches hold samples that are packed, or merged into a tree, and cannot be judged as rows."""


def rows_of(batch: object, trainer_classes: Container[str] = (), examples: Sequence[Any] = ()) -> list[Row]:
    """Returns no rows for a batch without IDs. A sequence that was joined to others is a row of its own.

    `examples` are the records that the batch was made of, if they are known.
    """
    if not isinstance(batch, Mapping) or any(each in trainer_classes for each in _ASYNCHRONOUS):
        return []
    if "input_ids" not in batch and "SentenceTransformerTrainer" in trainer_classes:
        return _of_each_column(batch, examples)
    if "input_ids" not in batch and (pair := whole_pair(batch)):
        return [row | {REJECTED: each[REJECTED]} for each in pair for row in rows_of(each)]
    shape = getattr(batch.get("input_ids"), "shape", ())
    if len(shape) != 2:
        return []
    # A classifier's labels, and an attention mask in four dimensions, have no value for each token.
    columns = {
        name: batch[name].tolist() for name in PER_TOKEN if getattr(batch.get(name), "shape", ()) == shape
    }
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    found = [sequence for row in rows for sequence in _sequences(row)]
    if "labels" in batch and "labels" not in columns:
        return list(map(_with_token_types, found))
    if "KTOTrainer" in trainer_classes and len(batch.get("label", ())) == len(found):
        return [row | {REJECTED: not label} for row, label in zip(found, batch["label"], strict=True)]
    is_scored = "RewardTrainer" in trainer_classes
    if is_scored or "DPOTrainer" in trainer_classes:  # The chosen answers come first.
        return [row | {REJECTED: 2 * at >= len(found), SCORED: is_scored} for at, row in enumerate(found)]
    return found


def _with_token_types(row: Row) -> Row:
    """A model that is given no token types takes them all for 0."""
    return {"token_type_ids": [0] * len(row["input_ids"])} | row


def rows_of_inputs(features: Mapping[str, Any], inputs: Sequence[Any]) -> list[Row]:
    """Returns the rows that sentence-transformers made of some texts or pairs, each with its source."""
    if features.get("modality", "text") not in ("text", "message"):
        return []
    rows = list(map(_with_token_types, rows_of(features)))
    if len(rows) != len(inputs):
        return rows
    return [row | _as_columns(given) for row, given in zip(rows, inputs, strict=True)]


def _as_columns(given: Any) -> Row:
    if isinstance(given, str):
        return {"text": given}
    is_pair = isinstance(given, list | tuple) and [isinstance(each, str) for each in given] == [True, True]
    return {"query": given[0], "document": given[1]} if is_pair else {}


def _of_each_column(batch: Mapping[str, Any], examples: Sequence[Any]) -> list[Row]:
    """An embedder's batch has `anchor_input_ids` and so on. An example's rows stay together."""
    columns = []
    for name in (key.removesuffix("_input_ids") for key in batch if key.endswith("_input_ids")):
        features = {
            key: batch[f"{name}_{key}"] for key in (*PER_TOKEN, "modality") if f"{name}_{key}" in batch
        }
        columns.append(rows_of_inputs(features, [each.get(name) for each in examples]))
    return [row for rows in zip_longest(*columns) for row in rows if row]


def _sequences(row: Row) -> list[Row]:
    if "position_ids" not in row or "attention_mask" in row:
        return [row]
    positions = row.pop("position_ids")
    steps = list(enumerate(pairwise(positions), 1))
    starts = [place for place, (last, this) in steps if this <= min(last, positions[0])]
    if any(this != last + 1 and this > positions[0] for _, (last, this) in steps):
        row["position_ids"] = positions  # They jump inside a sequence, which the check must see.
    cuts = pairwise([0, *starts, len(positions)])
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
