"""Makes sure that all which a file says of a row's loss is read: every mask, and the last label."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from parity.cases.trained_row import CONTINUED, TrainedRow
from parity.data import BadRecordError, Chunk
from parity.records.frames import IGNORED_LABEL

_LOSS_MASK = re.compile("mask|weights")
_NO_LOSS_MASK = re.compile("type|special|attention|position|image|video|audio|_ids")
_LABELS = re.compile("label|target")
_EDGE = re.compile(
    "(answer|response|completion|assistant|target|label|loss)_start(_idx|_index|_pos)?"
    "|(prompt|prefix|source|response)(_ids)?_len(gth)?s?"
)


class OpenRow(NamedTuple):
    """A row whose `shift_labels` end in a trained token, which its IDs lack."""

    row: TrainedRow
    last_label: int


def refuse_unread_masks(unread: Mapping[str, Any], length: int) -> None:
    """Call it for a row with no known labels. Taking all of it as trained would pass any unknown mask."""
    for name, values in unread.items():
        is_named_so = _LOSS_MASK.search(name)
        if not (isinstance(values, list) and (is_named_so or len(values) == length)):
            continue
        is_a_mask = 0 in values and (is_named_so or (1 in values and all(each in (0, 1) for each in values)))
        # torchtune trains no token at which its `mask` is true.
        is_a_mask = is_a_mask or (name == "mask" and set(map(repr, values)) == {"True"})
        are_labels = IGNORED_LABEL in values or (_LABELS.search(name) and values[:2] in ([0, 0], [-1, -1]))
        if are_labels or (is_a_mask and not _NO_LOSS_MASK.search(name)):
            raise BadRecordError(
                "a column of unknown name looks like the row's labels or its loss mask. Name it `labels` or "
                "`loss_mask`, or remove it"
            )


def refuse_other_masks(sample: Mapping[str, Any]) -> None:
    """Call it for a sample with no known loss mask. Only its name tells a mask from a list of rewards."""
    known = ("prompt_mask", "completion_mask")
    refuse_unread_masks({name: sample[name] for name in sample if "mask" in name and name not in known}, 0)


def refuse_unread_edges(unread: Mapping[str, Any], length: int) -> None:
    """A collator may make the mask from one number, and each counts it in its own way."""
    if any(_EDGE.fullmatch(name) and type(at) is int and 0 < at <= length for name, at in unread.items()):
        raise BadRecordError(
            "a column such as `answer_start_idx` or `prompt_len` seems to say where the loss starts. Save "
            "the `labels` that your collator makes from it, or remove it if every token is trained"
        )


def with_last_label(row: TrainedRow, record: Mapping[str, Any]) -> TrainedRow | OpenRow:
    """The callback says itself which rows go on elsewhere, and those are left as they are."""
    if not row.continued or CONTINUED in record:
        return row
    row = replace(row, continued=False)
    if row.has_misfits or row.padded_with is not None:
        return row
    return OpenRow(row, msgspec.convert(record["shift_labels"][-1], int, strict=False))


def closed(chunks: Iterable[Chunk[list[TrainedRow | OpenRow]]]) -> Iterator[Chunk[list[TrainedRow]]]:
    """Ends each open row with its last label, unless packing has put that token first in the next row."""
    for chunk, following in pairwise(chain(chunks, [None])):
        assert chunk is not None
        later = chain(chunk.items[1:], following.items if following else (), [None])
        yield chunk.with_items(list(map(_closed, chunk.items, later)))


def _closed(given: TrainedRow | OpenRow, following: TrainedRow | OpenRow | None) -> TrainedRow:
    if isinstance(given, TrainedRow):
        return given
    row, label = given
    if following and (following.row if isinstance(following, OpenRow) else following).ids[:1] == [label]:
        return row
    return row.with_trained_token(label)
