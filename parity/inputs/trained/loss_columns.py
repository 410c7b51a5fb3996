"""Makes sure that all which a file says of a row's loss is read: every mask, and the last label."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.cases.trained_row import TrainedRow, spans_of, spans_within
from parity.data import BadRecordError, Chunk
from parity.records.frames import IGNORED_LABEL

_NO_LOSS_MASK = re.compile("type|special|attention|position|image|video|audio|_ids")
_Rows = Chunk[list[TrainedRow]]


def refuse_unread_masks(unread: Mapping[str, Any], length: int) -> None:
    """Call it for a row with no known labels. Taking all of it as trained would pass any unknown mask."""
    for name, values in unread.items():
        if not (isinstance(values, list) and len(values) == length):
            continue
        is_a_mask = 0 in values and 1 in values and all(each in (0, 1) for each in values)
        if IGNORED_LABEL in values or (is_a_mask and not _NO_LOSS_MASK.search(name)):
            raise BadRecordError(
                "a column of unknown name looks like the row's labels or its loss mask. Name it `labels` or "
                "`loss_mask`, or remove it"
            )


def with_last_label(row: TrainedRow, shift_labels: Any) -> TrainedRow:
    """The last of `shift_labels` is a trained token that the IDs lack. `without_overlap` must follow."""
    if not (row.continued and shift_labels):
        return row
    if row.has_misfits or row.padded_with is not None:
        return replace(row, continued=False)
    label = msgspec.convert(shift_labels[-1], int, strict=False)
    return replace(
        row,
        ids=[*row.ids, label],
        trained=spans_of([*row.mask, 1]),
        labels=row.labels and [*row.labels, label],
        lengths=[*row.lengths[:-1], *(last + 1 for last in row.lengths[-1:])],
    )


def without_overlap(chunks: Iterable[_Rows]) -> Iterator[_Rows]:
    """Where the next row starts with a row's last label, packing cut them apart, and it counts only once."""
    for chunk, following in pairwise(chain(chunks, [None])):
        starts = [row.ids[:1] for row in chain(chunk.items[1:], following.items[:1] if following else ())]
        yield chunk.with_items([_settled(*each) for each in zip(chunk.items, [*starts, []], strict=False)])


def _settled(row: TrainedRow, next_start: list[int]) -> TrainedRow:
    if not (row.continued and row.trained and row.trained[-1][1] == len(row.ids)):
        return row
    if next_start != row.ids[-1:]:
        return replace(row, continued=False)
    return replace(
        row,
        ids=row.ids[:-1],
        trained=spans_within(row.trained, 0, len(row.ids) - 1),
        labels=row.labels and row.labels[:-1],
        lengths=[*row.lengths[:-1], *(last - 1 for last in row.lengths[-1:])],
        continued=False,
    )
