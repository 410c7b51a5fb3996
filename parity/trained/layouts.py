"""Reads one record of a prepared data set, in any trainer's layout, as a `TrainedRow`."""

import re
from collections.abc import Mapping
from itertools import groupby, pairwise
from typing import Any

import msgspec

from parity.cases.trained_row import Position, RowSource, Span, StoredIds, TrainedRow, spans_within
from parity.data import BadRecordError
from parity.data.options import ID_COLUMNS
from parity.records.frames import IGNORED_LABEL

_SAMPLED_MASK = "token_loss_mask"
_MASK_COLUMNS = ("completion_mask", "assistant_masks", "assistant_tokens_mask", "loss_mask", _SAMPLED_MASK)
_LENGTH_COLUMNS = ("input_lengths", "input_length")
READ_COLUMNS = frozenset(
    (*ID_COLUMNS, *_MASK_COLUMNS, *_LENGTH_COLUMNS, "labels", "attention_mask", "seq_lengths", "position_ids")
)
_TRAINED_RUN = re.compile(b"\x01+")


def trained_row(record: Mapping[str, Any], source: RowSource | None = None) -> TrainedRow:
    """Raises `BadRecordError` if the record holds no usable IDs. Its values are lists, and not tensors."""
    column = next((name for name in ID_COLUMNS if record.get(name) is not None), None)
    if column is None:
        raise BadRecordError("no `input_ids`")
    ids: list[int] = _column(record, column, StoredIds)
    labels: list[int] | None = _column(record, "labels", StoredIds)
    attention = _per_token(record, "attention_mask", len(ids))
    start, stop = _unpadded(record, attention, len(ids))
    trained = _trained(record, labels, len(ids))
    is_in_step = labels is None or (
        len(labels) == len(ids) and all(labels[first:last] == ids[first:last] for first, last in trained)
    )
    lengths = _lengths(record, attention, start, stop)
    has_loss_column = any(record.get(name) is not None for name in ("labels", *_MASK_COLUMNS))
    return TrainedRow(
        ids[start:stop],
        spans_within(trained, start, stop),
        source if len(lengths) < 2 else None,
        lengths,
        None if is_in_step or labels is None else labels[start:stop] + labels[len(ids) :],
        ids[stop] if stop < len(ids) else None,
        has_loss_column and bool(trained) and (trained[0][0] < start or trained[-1][1] > stop),
        record.get(_SAMPLED_MASK) is not None,
    )


def _column(record: Mapping[str, Any], name: str, kind: Any) -> Any:
    value = record.get(name)
    try:
        if isinstance(value, str):  # In a cell, a list can only stand as JSON.
            value = msgspec.json.decode(value)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]  # NeMo-RL wraps each row in a batch of one.
        return None if value is None else msgspec.convert(value, kind, strict=False)
    except (msgspec.MsgspecError, RecursionError):
        raise BadRecordError(f"`{name}` is not a list of whole numbers") from None


def _per_token(record: Mapping[str, Any], name: str, count: int) -> list[int] | None:
    values: list[int] | None = _column(record, name, list[int | bool])
    if values is not None and len(values) != count:
        raise BadRecordError(f"`{name}` has {len(values):,} values for {count:,} IDs")
    return values


def _unpadded(record: Mapping[str, Any], attention: list[int] | None, count: int) -> Span:
    if attention is not None:
        attended = bytes(map(bool, attention))
        return max(attended.find(1), 0), attended.rfind(1) + 1
    for name in _LENGTH_COLUMNS:
        given = record.get(name)
        if lengths := _column({name: [given] if type(given) is int else given}, name, list[Position]):
            return 0, min(lengths[0], count)
    return 0, count


def _trained(record: Mapping[str, Any], labels: list[int] | None, count: int) -> list[Span]:
    """Labels overrule masks, as in the trainers. With neither, every token is trained."""
    if labels is not None:
        flags = bytes(map(IGNORED_LABEL.__ne__, labels[:count]))
    elif masks := [mask for name in _MASK_COLUMNS if (mask := _per_token(record, name, count)) is not None]:
        flags = bytes(map(all, zip(*masks, strict=True)))
    else:
        flags = b"\x01" * count
    return [run.span() for run in _TRAINED_RUN.finditer(flags)]


def _lengths(record: Mapping[str, Any], attention: list[int] | None, start: int, stop: int) -> list[int]:
    lengths: list[int] | None = _column(record, "seq_lengths", list[Position])
    if lengths is not None:
        if sum(lengths) > stop - start:
            raise BadRecordError(f"`seq_lengths` adds up to {sum(lengths):,} for {stop - start:,} IDs")
        return lengths
    if (positions := _column(record, "position_ids", list[int])) is not None:
        restarts = [at for at, position in enumerate(positions[start:stop]) if position == 0 and at]
        return [last - first for first, last in pairwise([0, *restarts, stop - start])] if restarts else []
    if attention and max(attention) > 1:  # LLaMA-Factory and axolotl number the documents in this mask.
        return [len(list(run)) for _, run in groupby(attention[start:stop])]
    return []
