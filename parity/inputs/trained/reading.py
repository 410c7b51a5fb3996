"""Reads a record in any trainer's layout as a row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import msgspec

from parity.cases.trained_row import (
    CONTINUED,
    MAY_BE_CUT,
    REJECTED,
    SAMPLED,
    SCORED,
    Position,
    RowSource,
    Span,
    StoredIds,
    TrainedRow,
    spans_of,
    spans_within,
)
from parity.data import BadRecordError, Chunk, Reader, ReadOptions, Source
from parity.data.chats import CHAT_SETTINGS, conversation_beside
from parity.data.chunks import CHUNK_BYTES
from parity.data.fields import record_chunks
from parity.data.kinds import TOKENS, is_ids
from parity.data.log_shapes import SAMPLE_MASKS
from parity.data.options import ID_COLUMNS
from parity.data.readers import Names
from parity.inputs.trained.answers import ANSWER_IDS, PARTS, as_collated, one_for_each_answer
from parity.inputs.trained.loss_columns import (
    OpenRow,
    closed,
    refuse_unread_edges,
    refuse_unread_masks,
    with_last_label,
)
from parity.inputs.trained.unmasked import SOURCE_COLUMN, class_column, with_other_texts
from parity.records.frames import IGNORED_LABEL

HOLE, JUMP = "first zero inside attention_mask", "first jump in position_ids"
_TOKEN_TYPES = "token_type_ids"
_RESPONSE_MASK = "response_mask"
"""verl's mask of the sampled tokens, which covers only the end of the row."""
_SAMPLED_MASKS = ("token_loss_mask", _RESPONSE_MASK)
_FRACTIONS = ("loss_weights", "loss_scale")
"""A token is trained if its weight is not zero."""
_LOSS_WEIGHTS = ("loss_mask", *_FRACTIONS, *_SAMPLED_MASKS)
"""Trainers multiply the loss by these. TRL ignores its own masks once there are labels."""
_MASKS = ("completion_mask", "assistant_masks", "assistant_tokens_mask", *_LOSS_WEIGHTS)
_LENGTHS = ("input_lengths", "input_length")
_PER_TOKEN = (*_MASKS, "shift_labels", "attention_mask", "position_ids")
_FLAGS = (CONTINUED, MAY_BE_CUT, REJECTED, SAMPLED, SCORED)
_READ_COLUMNS = frozenset((*ID_COLUMNS, *PARTS, *_PER_TOKEN, *_LENGTHS, "labels", "seq_lengths", *_FLAGS))
_CHAT_COLUMNS = ("messages", "conversations")
_GAP_IN_AN_ARRAY = re.compile(r"(?<=[\w\]])\.?\s+(?=[-\w\[])|\.(?=\s*\])")


def open_trained(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES, *, is_pooling: bool = False
) -> Reader[list[TrainedRow]]:
    """`is_pooling` says that the model is an embedder, a reranker or a classifier."""

    def row_of(record: dict[str, Any], file: Source) -> TrainedRow | OpenRow:
        source, columns = _source(record, file, options.field)
        row = trained_row(record, source, is_pooling)
        read = _READ_COLUMNS.union(columns if row.source else (), [row.class_column or ""])
        if is_pooling or row.class_column == "labels":
            read |= {_TOKEN_TYPES}
            row = with_other_texts(row, {name: record[name] for name in record if name not in read})
            read = read.union(filter(SOURCE_COLUMN.fullmatch, row.source.columns if row.source else ()))
        file.note_unread(name for name, value in record.items() if name not in read and value is not None)
        return with_last_label(row, record)

    def read(file: Source, form: str, options: ReadOptions, size: int) -> Iterator[Chunk[list[Any]]]:
        for records in record_chunks(file, form, options, size):
            yield records.convert(
                lambda record: [row_of(each, file) for each in _unbatched(record, options)]
            ).flattened()

    return Reader(names, options, "records", chunk_bytes, lambda *given: closed(read(*given)))


def _unbatched(record: object, options: ReadOptions) -> list[dict[str, Any]]:
    """A record whose IDs are a list of lists is a batch, in which each column has a value for each row."""
    if not isinstance(record, dict):
        raise BadRecordError("not a JSON object, as a record must be")
    lists = _READ_COLUMNS.union(SAMPLE_MASKS)
    record = {name: _parsed(name, cell) if name in lists else cell for name, cell in record.items()}
    if is_ids(record.get(TOKENS)) and all(record.get(name) is None for name in (*ID_COLUMNS, *ANSWER_IDS)):
        record["input_ids"] = _parsed(TOKENS, record.pop(TOKENS))
    column = next((name for name in (*ID_COLUMNS, *ANSWER_IDS) if record.get(name) is not None), None)
    ids, records = record[column] if column else None, [record]
    if isinstance(ids, list) and ids and isinstance(ids[0], list):
        count = len(ids)
        split = {name: each for name, each in record.items() if isinstance(each, list) and len(each) == count}
        records = [record | {name: each[at] for name, each in split.items()} for at in range(count)]
    if column in ID_COLUMNS:
        return records
    return [as_collated(row, options) for each in records for row in one_for_each_answer(each)]


def _parsed(name: str, cell: Any) -> Any:
    """In a text cell, a list stands as JSON or as numpy prints it."""
    if not isinstance(cell, str):
        return cell
    if "..." in cell:
        raise BadRecordError(f"`{name}` was shortened to `...` when it was saved. Save the rows as Parquet")
    try:
        text = _GAP_IN_AN_ARRAY.sub(lambda gap: "," if gap[0] != "." else "", cell.lower())
        return msgspec.json.decode(text or "null")
    except (msgspec.MsgspecError, RecursionError):
        raise BadRecordError(f"`{name}` is not a list of whole numbers") from None


def _column(record: Mapping[str, Any], name: str, kind: Any) -> Any:
    value = _parsed(name, record.get(name))
    try:
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]  # NeMo-RL wraps each row in a batch of one.
        if name in _FRACTIONS:  # One weight for a whole row masks nothing.
            return (
                list(map(bool, msgspec.convert(value, list[float | bool])))
                if isinstance(value, list)
                else None
            )
        value = [value] if name in _LENGTHS and type(value) is int else value
        return None if value is None else msgspec.convert(value, kind, strict=False)
    except (msgspec.MsgspecError, RecursionError):
        raise BadRecordError(f"`{name}` is not a list of whole numbers") from None


def trained_row(
    record: Mapping[str, Any], source: RowSource | None = None, is_pooling: bool = False
) -> TrainedRow:
    """Raises `BadRecordError` if the record holds no usable IDs. Its values are lists, and not tensors."""
    column = next((name for name in ID_COLUMNS if record.get(name) is not None), None)
    if column is None:
        raise BadRecordError("no `input_ids`, `chosen_ids`, or `prompt_ids` with `completion_ids`")
    ids: list[int] = _column(record, column, StoredIds)
    of_class = class_column(record, _parsed("labels", record.get("labels")))
    labels: list[int] | None = None if of_class else _column(record, "labels", StoredIds)
    is_pooling = is_pooling or of_class == "labels"
    read = {name: _column(record, name, list[int | bool]) for name in _PER_TOKEN}
    read[_TOKEN_TYPES] = _column(record, _TOKEN_TYPES, list[int]) if is_pooling else None
    responded = len(read[_RESPONSE_MASK] or ()) or record.get("response_length")
    is_sampled = any(read[name] is not None for name in _SAMPLED_MASKS)
    for name in (_RESPONSE_MASK, "loss_mask"):
        if (mask := read[name]) is not None and (name == _RESPONSE_MASK or len(mask) == responded):
            read[name], is_sampled = [0] * (len(ids) - len(mask)) + mask, True
    misfits = {name: len(each) for name, each in read.items() if each is not None and len(each) != len(ids)}
    given = {name: each for name, each in read.items() if each and name not in misfits}
    if shifted := given.get("shift_labels"):  # transformers takes these in place of `labels`.
        labels = [IGNORED_LABEL, *shifted[:-1]]
    masks = [given[name] for name in _MASKS if name in given]
    for weights in (given[name] for name in _LOSS_WEIGHTS if name in given):
        if labels and len(labels) == len(ids):
            weights = [0, *weights[:-1]] if shifted else weights
            labels = [label if bit else IGNORED_LABEL for label, bit in zip(labels, weights, strict=True)]
    if labels is not None:
        trained = spans_of(map(IGNORED_LABEL.__ne__, labels[: len(ids)]))
    else:
        trained = spans_of(map(all, zip(*masks, strict=True)) if masks else [True] * len(ids))
    start, stop = _unpadded(record, given.get("attention_mask"), len(ids))
    if 0 in (attended := given.get("attention_mask", [])[start:stop]):
        misfits[HOLE] = attended.index(0)
    lengths = _column(record, "seq_lengths", list[Position]) or _lengths(given, start, stop)
    if sum(lengths) > stop - start:
        misfits["seq_lengths"] = sum(lengths)
    last_trained = min(trained[-1][1], stop) if trained else 0  # What follows has no effect on the loss.
    if jump := _first_jump(given.get("position_ids", [])[start:last_trained], lengths):
        misfits[JUMP] = jump
    is_in_step = labels is None or (
        len(labels) == len(ids) and all(labels[first:last] == ids[first:last] for first, last in trained)
    )
    has_loss_column = labels is not None or bool(masks)
    if not (has_loss_column or of_class == "labels"):
        unread = {name: record[name] for name in record.keys() - _READ_COLUMNS}
        refuse_unread_masks(unread, len(ids))
        if not (is_pooling or record.get(SCORED)):
            refuse_unread_edges(unread, len(ids))
    if source and source.sampled and len(trained) > max(_sampled_answers(record), 1):
        source = None  # It holds only the first of several turns.
    after = (last - stop for first, last in trained if first < stop < last)
    if lengths[1:] and len(set(ids[start + lengths[0] : stop])) > 1:
        source = None  # More than padding follows the first document.
    is_ended_by_length = is_sampled and labels is None and "attention_mask" not in given
    return TrainedRow(
        ids[start:stop],
        spans_within(trained, start, stop),
        source,
        lengths,
        None if is_in_step or labels is None else labels[start:stop] + labels[len(ids) :],
        ids[stop] if stop < len(ids) and not is_ended_by_length else None,
        has_loss_column and bool(trained) and (trained[0][0] < start or trained[-1][1] > stop),
        is_sampled,
        misfits=misfits,
        continued=record.get(CONTINUED) is True or bool(shifted and shifted[-1] != IGNORED_LABEL),
        class_column=of_class,
        rejected=record.get(REJECTED) is True,
        scored=record.get(SCORED) is True,
        token_types=given[_TOKEN_TYPES][start:stop] if _TOKEN_TYPES in given else None,
        has_attention_mask=is_pooling and "attention_mask" in given,
        trained_after=sum(after) if labels and labels[stop : stop + 1] == ids[stop : stop + 1] else 0,
        may_be_cut=record.get(MAY_BE_CUT) is True,
    )


def _sampled_answers(record: Mapping[str, Any]) -> int:
    messages = record["completion"] if isinstance(record.get("completion"), list) else []
    return sum(isinstance(each, dict) and each.get("role") == "assistant" for each in messages)


def _unpadded(record: Mapping[str, Any], attention: list[int] | None, count: int) -> Span:
    if attention is not None:
        attended = bytes(map(bool, attention))
        return max(attended.find(1), 0), attended.rfind(1) + 1
    lengths = next(filter(None, (_column(record, name, list[Position]) for name in _LENGTHS)), [count])
    return 0, min(lengths[0], count)


def _lengths(columns: Mapping[str, list[int]], start: int, stop: int) -> list[int]:
    positions, attention = columns.get("position_ids", []), columns.get("attention_mask", [1])
    starts = {at for at, position in enumerate(positions[start:stop]) if position == 0}
    if is_numbered := max(attention) > 1:  # LLaMA-Factory and axolotl number the documents in this mask.
        starts.update(accumulate(len(list(run)) for _, run in groupby(attention[start:stop])))
    edges = sorted({0, *starts, stop - start})
    return [last - first for first, last in pairwise(edges)] if is_numbered or edges[2:] else []


def _first_jump(positions: list[int], lengths: list[int]) -> int | None:
    """A server counts a document's tokens one by one. Padding or a split may move where the count starts."""
    starts, steps = set(accumulate(lengths)), enumerate(pairwise(positions), 1)
    return next((at for at, (last, this) in steps if this != last + 1 and at not in starts), None)


def _source(
    record: dict[str, Any], file: Source, field: str | None
) -> tuple[RowSource | None, Sequence[str]]:
    """Returns the source that TRL would have used, or the one in `field`, with the columns that hold it."""
    prompt, completion = record.get("prompt"), record.get("completion")
    columns: Sequence[str]
    is_sampled = record.get(SAMPLED) is True
    if is_sampled and type(prompt) is not type(completion):
        completion = "" if isinstance(prompt, str) else [{"role": "assistant", "content": completion or ""}]
    has_chat = any(map(record.get, _CHAT_COLUMNS))
    if field is None and isinstance(prompt, str) and isinstance(completion, str) and not has_chat:
        return RowSource(prompt=prompt, text=completion, sampled=is_sampled), ("prompt", "completion")
    if field is None and isinstance(prompt, list) and isinstance(completion, list):
        value, columns = prompt + completion, ("prompt", "completion")
    elif name := next(filter(record.get, [field] if field else [*_CHAT_COLUMNS, "text"]), None):
        value, columns = record[name], (name,)
    else:
        return None, ()
    if isinstance(value, str) and columns[0] not in _CHAT_COLUMNS:
        return RowSource(text=value), columns
    try:
        chat = conversation_beside(file, value, record)
    except BadRecordError:
        file.note(f"some rows have no conversation in {file.cite(columns[0])}, and are judged by their IDs.")
        return None, ()
    source = RowSource(chat.messages, chat.tools, chat.template_kwargs, sampled=is_sampled)
    return msgspec.structs.replace(source, ends_in_completion=len(columns) > 1), (*columns, *CHAT_SETTINGS)
