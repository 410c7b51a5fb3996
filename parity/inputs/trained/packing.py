"""Finds the documents in rows: takes off padding, splits packed rows, and joins what packing cut apart."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from parity.cases.trained_row import Span, TrainedRow, spans_of, spans_within
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.document import REPURPOSED_TOKENS, Document
from parity.inputs.trained.explaining import unlikely_tokens
from parity.inputs.trained.labels import readable
from parity.inputs.trained.loss_mask import trained_stops, with_hidden_stop

REACH = 128
"""How many rows before and after a row are searched for the rest of its documents."""
_SHORTEST_PADDING_BY_EOS = 3


class Piece(NamedTuple):
    """What one row holds of a document."""

    document: Document
    length: int
    is_first: bool
    is_incomplete: bool = False
    """Packing put a part of the document into a row that is out of reach."""


def documents_in(row: TrainedRow, model: Conventions) -> list[Document]:
    """Splits a row that stands alone. With no neighbours, it has no excuse for a cut."""
    row = _without_padding(row, model)
    fixed = readable(row, model)
    found = _as_it_stands(row, model, is_screened=fixed is row)
    return found if fixed is row else found + documents_in(fixed, model)


def _as_it_stands(row: TrainedRow, model: Conventions, is_screened: bool) -> list[Document]:
    spans = _spans(row, model, is_packed=False)
    return [Document(_part(row, *span), model, is_screened=is_screened) for span in spans]


def documents_by_row(rows: Sequence[TrainedRow], model: Conventions, wanted: range) -> dict[int, list[Piece]]:
    """Gives each wanted row its documents. One that is unreadable has them in a fixed form as well."""
    rows = [_without_padding(row, model) for row in rows]
    fixed = [readable(row, model) for row in rows]
    held: dict[int, list[Piece]] = {at: [] for at in wanted}
    for at in (at for at in wanted if fixed[at] is not rows[at]):
        own = _as_it_stands(rows[at], model, is_screened=False)
        held[at] += (Piece(each, 0, False) for each in own if each.unreadable)
        fixed[at] = _without_padding(fixed[at], model)
    for document, parts, is_incomplete in _Neighbourhood(fixed, model).documents(wanted):
        for at, length in parts:
            held.get(at, []).append(Piece(document, length, at == parts[0][0], is_incomplete))
    return held


def _without_padding(row: TrainedRow, model: Conventions) -> TrainedRow:
    """Finds the padding that no mask marked. Where pad is EOS, one that ends a turn is no padding."""
    if row.has_misfits:
        return row
    row = with_hidden_stop(row, model)
    ids, start, stop = row.ids, 0, len(row.ids)
    while stop and ids[stop - 1] == model.pad:
        stop -= 1
    while start < stop and ids[start] == model.pad != model.bos:
        start += 1
    if model.pad in model.stops:
        trained = (row.trained[-1][1] if row.trained else 0) - stop
        is_real = stop < len(ids) and model.last_token(ids[:stop]) not in model.stops
        stop += trained if 0 < trained < _SHORTEST_PADDING_BY_EOS else is_real
        if start == 1 and (row.mask[0] or not model.opens(ids, 1)):  # Packing cut a turn just before it.
            start = 0
    if (start, stop) == (0, len(ids)):
        return row
    is_trained = bool(row.trained) and (row.trained[0][0] < start or row.trained[-1][1] > stop)
    ends = [end - start for end in accumulate(row.lengths) if start < end < stop]
    return replace(
        _part(row, start, stop),
        lengths=[last - first for first, last in pairwise([0, *ends, stop - start])] if row.lengths else [],
        padded_with=ids[stop] if stop < len(ids) else row.padded_with,
        trains_padding=row.trains_padding or (is_trained and row.trained != [(0, len(ids))]),
        continued=row.continued,
        attends_padding=row.attends_padding or start > 0,
    )


def _part(row: TrainedRow, start: int, stop: int) -> TrainedRow:
    is_last = stop == len(row.ids)
    if is_last and not start:
        return row
    return replace(
        row,
        ids=row.ids[start:stop],
        trained=spans_within(row.trained, start, stop),
        lengths=[stop - start] if row.lengths else [],
        labels=row.labels and row.labels[start:stop],
        padded_with=row.padded_with if is_last else None,
        trains_padding=row.trains_padding and is_last,
        trained_after=row.trained_after if is_last else 0,
        continued=row.continued and is_last,
        attends_padding=row.attends_padding and not start,
    )


def _joined(rows: Sequence[TrainedRow]) -> TrainedRow:
    ids, mask = [token for row in rows for token in row.ids], [bit for row in rows for bit in row.mask]
    lengths, attends = [len(ids)] if rows[-1].lengths else [], any(row.attends_padding for row in rows)
    return replace(rows[-1], ids=ids, trained=spans_of(mask), lengths=lengths, attends_padding=attends)


def _spans(row: TrainedRow, model: Conventions, is_packed: bool) -> list[Span]:
    """Where a row does not say so, a document starts at BOS, or where a new chat follows one."""
    ids, chat = row.ids, model.chat
    if row.has_misfits or not ids:
        return [(0, len(ids))]
    if row.lengths or row.source or model.is_frame(row) or (row.sampled and not is_packed):
        return list(pairwise(sorted({0, *accumulate(row.lengths), len(ids)})))
    is_in_turns = chat and any(model.spelling[model.bos or 0] in mark for mark in chat.between.values())
    is_bos_a_start = model.bos not in model.stops and not is_in_turns
    ending = chat.ending if chat and (is_packed or not chat.opens_like_a_turn) else None

    def starts_here(at: int) -> bool:
        if ids[at] == model.bos and is_bos_a_start:
            return ids[at - 1] != model.bos
        is_after_a_chat = ending and ids[max(at - len(ending), 0) : at] == ending
        is_after_a_stop = ids[at - 1] in model.stops and ids[at] == model.bos
        return bool(is_after_a_chat or is_after_a_stop) and model.opens(ids, at)

    starts = [at for at, token in enumerate(ids) if token in model.first_tokens and at and starts_here(at)]
    if is_packed and chat and chat.opens_like_a_turn:
        # Any question may start a chat, but for one that follows a system prompt.
        pieces = pairwise([0, *starts])
        starts = [stop for start, stop in pieces if chat.header in model.spelling.of(ids[start:stop])]
    if is_packed and not starts and not model.completion_bos and not model.read_chat(ids):
        pairs = enumerate(pairwise(ids), 1)
        starts = [at for at, (last, token) in pairs if last in model.stops and token not in model.stops]
    spans = list(pairwise([0, *starts, len(ids)]))
    # Another tokenizer's IDs do not show where a document starts, so an untrained piece may be a prompt.
    has_untrained = starts and not all(spans_within(row.trained, *span) for span in spans)
    return [(0, len(ids))] if has_untrained and unlikely_tokens(ids, model) > REPURPOSED_TOKENS else spans


class _Placed(NamedTuple):
    document: Document
    parts: list[tuple[int, int]]
    """Each row that holds a part of it, with the length of that part."""
    is_incomplete: bool = False


class _Neighbourhood:
    """Consecutive rows without their padding, among which the pieces of documents are put together."""

    def __init__(self, rows: Sequence[TrainedRow], model: Conventions) -> None:
        self._model, self._rows = model, rows
        self._lengths = [len(row.ids) for row in self._rows]
        self._stopping = cache(lambda at: bool(trained_stops(self._rows[at], model)))

    def documents(self, wanted: range) -> Iterator[_Placed]:
        runs: list[list[int]] = []
        for at in range(len(self._rows)):
            if at and self._continues(at, is_in_a_run=len(runs[-1]) > 1):
                runs[-1].append(at)
            else:
                runs.append([at])
        if not any(self._rows[at].lengths for at in wanted):
            runs = [run for run in runs if run[0] < wanted.stop and wanted.start <= run[-1]]
        return self._with_scattered_pieces([each for run in runs for each in self._documents(run)])

    def _is_closed(self, row: TrainedRow) -> bool:
        return self._model.last_token(row.ids) in (*self._model.stops, None)

    def _continues(self, at: int, is_in_a_run: bool) -> bool:
        """Tells whether a row may go on where the last one ended. The joined document is then compared."""
        last, row = self._rows[at - 1], self._rows[at]
        if len(last.ids) < len(row.ids) or not (_is_loose(last) and _is_loose(row)):
            return False
        opens = self._model.opens(row.ids)
        if last.lengths or row.lengths:  # TRL's `bfd_split` keeps only the pieces that fill a row in order.
            both_are_full = last.lengths == row.lengths == [len(row.ids)] == [self._longest(at)]
            return both_are_full and not opens and bool(self._model.openings)
        if last.continued or not self._is_closed(last):
            return not (last.continued or opens)
        return is_in_a_run or not (opens or self._is_closed(row)) or self._model.is_blank(row.ids[0])

    def _longest(self, at: int) -> int:
        return max(self._lengths[max(at - REACH, 0) : at + REACH + 1])

    def _documents(self, run: list[int]) -> Iterator[_Placed]:
        rows = [self._rows[at] for at in run]
        whole, edges = _joined(rows) if run[1:] else rows[0], [0, *accumulate(len(row.ids) for row in rows)]
        for start, stop in _spans(whole, self._model, is_packed=len(run) > 1):
            seams = tuple(edge - start for edge in edges if start < edge < stop)
            first = run[min(bisect_right(edges, start), len(run)) - 1]
            parts = [(at, b - a) for at, (a, b) in enumerate(pairwise([0, *seams, stop - start]), first)]
            last, length = parts[-1]
            is_full, nearby = length == self._longest(last), range(len(self._rows))[max(last - REACH, 0) :]
            others_stop = is_full and any(map(self._stopping, nearby[: min(last, REACH) + REACH + 1]))
            document = Document(_part(whole, start, stop), self._model, seams, is_full, others_stop)
            # A row without its text cannot show its start. If it was a piece, that was stored with it.
            follows_a_split = not start and first and self._rows[first - 1].continued and whole.stops is None
            yield _Placed(
                document, parts, len(parts) >= REACH or bool(follows_a_split and _lacks_its_start(document))
            )

    def _with_scattered_pieces(self, placed: list[_Placed]) -> Iterator[_Placed]:
        """`bfd_split` packs a document's last piece anywhere. Each piece completes at most one document."""
        marked = {
            at: each for at, (each, _, _) in enumerate(placed) if each.row.lengths and _is_loose(each.row)
        }
        opening = [at for at, each in marked.items() if self._model.opens(each.row.ids)]
        tails = sorted(marked.keys() - opening) if opening else []
        head_of: dict[int, int] = {}

        @cache
        def completed(head: int, tail: int) -> Document | None:
            first, last = marked[head], marked[tail]
            if abs(placed[head].parts[-1][0] - placed[tail].parts[0][0]) > REACH:
                return None
            joined = Document(_joined([first.row, last.row]), self._model, (*first.seams, len(first.row.ids)))
            return None if joined.outcome.faults or joined.outcome.not_compared else joined

        def match(head: int, tried: set[int]) -> bool:
            for tail in sorted(tails, key=head_of.__contains__):
                if tail not in tried and completed(head, tail):
                    tried.add(tail)
                    if tail not in head_of or match(head_of[tail], tried):
                        head_of[tail] = head
                        return True
            return False

        heads = [at for at in opening if tails and marked[at].may_be_truncated]
        has_blank_tails = any(self._model.last_token(marked[at].row.ids) is None for at in tails)
        for head in sorted(heads, key=lambda at: not marked[at].outcome.is_cut):
            if marked[head].outcome.is_cut or head_of or has_blank_tails:  # A whole chat shows no split.
                match(head, set())
        tail_of = {head: tail for tail, head in head_of.items()}
        for at, each in enumerate(placed):
            if at in tail_of:
                yield _Placed(
                    completed(at, tail_of[at]) or each.document, each.parts + placed[tail_of[at]].parts
                )
            elif at in tails and at not in head_of:
                yield each._replace(is_incomplete=_lacks_its_start(each.document))
            elif at in marked and at not in head_of and each.document.seams:
                yield each._replace(
                    is_incomplete=each.document.outcome.is_cut and bool(each.document.outcome.faults)
                )
            elif at not in head_of:
                yield each


def _is_loose(row: TrainedRow) -> bool:
    """Only such a row can hold a piece of a document."""
    return bool(row.ids) and not (row.source or row.labels or row.misfits) and row.withheld is None


def _lacks_its_start(document: Document) -> bool:
    keys = {fault.key for fault in document.outcome.faults}
    is_readable = document.chat is not None or not (keys or document.model.serves_chats)
    return "start-cut" in keys or not (is_readable or document.model.opens(document.row.ids))
