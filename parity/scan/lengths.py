"""Token lengths against the context: a histogram, and the rows and groups that do not fit."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import accumulate, pairwise

from parity.redaction import private
from parity.report.schema import LengthBin
from parity.scan.batch import RowBatch
from parity.scan.tally import GroupPart, SampleRow, Tally, single
from parity.scan.tokens import Tokens

TOO_LONG = "too-long"


@cache
def _edges(room: int) -> list[int]:
    """Returns where the bins start: two for each doubling, and one where the room ends."""
    return sorted({0, room + 1, *(base << shift for base in (2, 3) for shift in range(48))})


def count_lengths(tally: Tally, lengths: Iterable[int], room: int) -> None:
    edges = _edges(room)
    for length, count in Counter(lengths).items():
        least = edges[bisect_right(edges, length) - 1]
        tally.histogram[least] = tally.histogram.get(least, 0) + count
        tally.longest = max(tally.longest, length)


def bins(tally: Tally, room: int) -> list[LengthBin]:
    edges, counts = _edges(room), tally.histogram
    return [
        LengthBin(least, following - 1, counts.get(least, 0))
        for least, following in pairwise(edges)
        if counts and min(counts) <= least <= max(counts)
    ]


def measure_rows(tally: Tally, batch: RowBatch, tokens: Tokens, room: int) -> None:
    lengths = tokens.lengths[: batch.rows].tolist()
    answered = (each for row, each in enumerate(lengths) if row not in tokens.errors)
    count_lengths(tally, answered if tokens.errors else lengths, room)
    for row, length in enumerate(lengths) if tally.longest > room else ():
        if length > room:
            sample = SampleRow(batch.cases[row], tokens=length)
            tally.audit(TOO_LONG).add("row", single(row, batch.place(row), sample))


def measure_groups(tally: Tally, batch: RowBatch, tokens: Tokens, room: int) -> None:
    ends = list(accumulate(tokens.lengths, initial=0))
    sizes = []
    for group, key in zip(batch.groups, batch.keys, strict=True):
        size, is_cut = ends[group.stop] - ends[group.start], batch.continues or batch.unfinished
        if size <= room and not is_cut:
            sizes.append(size)
            continue
        enough = min(bisect_right(ends, ends[group.start] + room), group.stop)
        place = batch.place(group.start) + private(f" (group {key!r})", "")
        part = GroupPart(group.start, place, size, batch.texts[group.start : enough], batch.unfinished)
        if is_cut:
            tally.part = part
        else:
            _finish(tally, part, room)
    count_lengths(tally, sizes, room)


def _finish(tally: Tally, group: GroupPart, room: int) -> None:
    count_lengths(tally, [group.tokens], room)
    if group.tokens > room:
        sample = SampleRow(records=group.records, tokens=group.tokens)
        tally.audit(TOO_LONG).add("group", single(group.position, group.place, sample))


def join_part(total: Tally, part: GroupPart, room: int) -> None:
    """Adds one batch's part of a long group to the total. It is called before that batch is added."""
    if total.part is None:
        total.part, part.position = part, total.rows
    else:
        total.part.records += part.records if total.part.tokens <= room else []
        total.part.tokens += part.tokens
    if not part.unfinished:
        _finish(total, total.part, room)
        total.part = None
