"""Token lengths against the context: a histogram, and the rows and groups that do not fit."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise

from parity.backends import Side
from parity.cases import Case, Encode
from parity.counting import Counts
from parity.engine.tally import GroupPart, Ledger, Sample, Tally
from parity.engine.tokens import Tokens
from parity.redaction import private

TOO_LONG, ALL_TOKENS = "too-long", "all_tokens"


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
        tally.figures[ALL_TOKENS] = tally.figures.get(ALL_TOKENS, 0) + length * count


def bins(tally: Tally, room: int) -> list[tuple[int, int, int]]:
    """Returns the least length, the greatest and the count of each bin."""
    edges, counts = _edges(room), tally.histogram
    return [
        (least, following - 1, counts.get(least, 0))
        for least, following in pairwise(edges)
        if counts and min(counts) <= least <= max(counts)
    ]


def note_if_too_long(ledger: Ledger, row: int, case: Case, length: int, room: int) -> None:
    if length > room:
        ledger.differed.add(row)
        ledger.note(TOO_LONG, "row", row, Sample(case, tokens=length), (case, length, room))


def measure_rows(ledger: Ledger, tokens: Tokens, room: int) -> None:
    lengths = tokens.lengths[: ledger.batch.rows].tolist()
    answered = (each for row, each in enumerate(lengths) if row not in tokens.errors)
    count_lengths(ledger.tally, answered if tokens.errors else lengths, room)
    for row, length in enumerate(lengths) if ledger.tally.longest > room else ():
        note_if_too_long(ledger, row, ledger.batch.cases[row], length, room)


def measure_apart(ledger: Ledger, texts: Mapping[int, Sequence[Encode]], side: Side, room: int) -> None:
    """Each of a row's texts is an input of its own."""
    asked = [(row, case) for row, cases in texts.items() for case in cases]
    for (row, case), answer in zip(asked, side.answer([case for _, case in asked]), strict=True):
        if answer.ids is not None:
            count_lengths(ledger.tally, [len(answer.ids)], room)
            note_if_too_long(ledger, row, case, len(answer.ids), room)


def measure_groups(ledger: Ledger, tokens: Tokens, room: int) -> None:
    tally, batch, ends = ledger.tally, ledger.batch, list(accumulate(tokens.lengths, initial=0))
    sizes = []
    for group, key in zip(batch.groups, batch.keys, strict=True):
        size, is_cut = ends[group.stop] - ends[group.start], batch.continues or batch.unfinished
        if size <= room and not is_cut:
            sizes.append(size)
            continue
        enough = min(bisect_right(ends, ends[group.start] + room), group.stop)
        place = batch.place(group.start) + private(f" (group {key!r})", "")
        records = batch.texts[group.start : enough]
        part = GroupPart(group.start, place, size, records, batch.unfinished, ledger.agreed_among(group))
        if is_cut:
            tally.part = part
        else:
            _finish(tally, part, room)
            ledger.differed.update(group)
    count_lengths(tally, sizes, room)


def _finish(tally: Tally, group: GroupPart, room: int) -> None:
    count_lengths(tally, [group.tokens], room)
    if group.tokens > room:
        sample, difference = Sample(records=group.records, tokens=group.tokens), (group.tokens, room)
        tally.note(TOO_LONG, "group", group.position, group.place, sample, (group.records[:1], *difference))


def join_part(total: Tally, part: GroupPart, room: int, reference: str) -> None:
    """Adds one batch's part of a long group to the total. It is called before that batch is added."""
    if total.part is None:
        total.part, part.position = part, total.rows
    else:
        total.part.records += part.records if total.part.tokens <= room else []
        total.part.tokens += part.tokens
        total.part.agreed += part.agreed
    if not part.unfinished:
        _finish(total, total.part, room)
        if total.part.tokens > room:
            total.of(reference).rows += Counts.of(agreed=-total.part.agreed, differed=total.part.agreed)
        total.part = None
