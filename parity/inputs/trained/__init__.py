"""Trained rows as a kind of data: a row holds documents, and packing may spread one over several rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise

from msgspec.structs import replace

from parity.cases.trained_row import WITHHELD, Span, TrainedRow, spans_of, spans_within
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.trained.causes import NOT_COMPARED
from parity.inputs.trained.expected import Document, is_frame
from parity.inputs.trained.reading import Conventions, conventions_of, open_trained, trained_row
from parity.memo import once

__all__ = ["KIND", "Document", "documents_in", "trained_row", "without_text"]

_REACH = 64
_SHORTEST_PADDING_BY_EOS = 3


def documents_in(inspected: InspectedModel, given: Document | TrainedRow) -> list[Document]:
    """Returns what a rule judges. A row that comes with no neighbours has no excuse for a cut."""
    if isinstance(given, Document):
        return [given]
    model = conventions_of(inspected)
    return [Document(each, model) for each in _pieces(_without_padding(given, model), model)]


def _without_padding(row: TrainedRow, model: Conventions) -> TrainedRow:
    """Finds the padding that no mask marked. Where pad is EOS, the first of a trained run is a real EOS."""
    ids, start, stop = row.ids, 0, len(row.ids)
    if row.misfits or len(row.labels or ids) != len(ids):
        return row
    while stop and ids[stop - 1] == model.pad:
        stop -= 1
    if model.pad in model.stops and row.trained and row.trained[-1][1] > stop:
        trained_to = row.trained[-1][1]
        stop = trained_to if trained_to - stop < _SHORTEST_PADDING_BY_EOS else stop + 1
    while (
        start < stop
        and ids[start] == model.pad
        and model.pad != model.bos
        and not _starts_with_a_stop(row, model)
    ):
        start += 1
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
    )


def _starts_with_a_stop(row: TrainedRow, model: Conventions) -> bool:
    """Packing may have cut a turn just before its EOS, which is then no padding."""
    return model.pad in model.stops and not model.opens(row.ids, 1) and row.ids[1:2] != [model.pad]


def _part(row: TrainedRow, start: int, stop: int) -> TrainedRow:
    is_last = stop == len(row.ids)
    return replace(
        row,
        ids=row.ids[start:stop],
        trained=spans_within(row.trained, start, stop),
        lengths=[stop - start] if row.lengths else [],
        labels=row.labels and row.labels[start:stop],
        padded_with=row.padded_with if is_last else None,
        trains_padding=row.trains_padding and is_last,
        continued=row.continued and is_last,
    )


def _joined(rows: Sequence[TrainedRow]) -> TrainedRow:
    ids, mask = [token for row in rows for token in row.ids], [bit for row in rows for bit in row.mask]
    return replace(rows[-1], ids=ids, trained=spans_of(mask), lengths=[len(ids)] if rows[-1].lengths else [])


def _pieces(row: TrainedRow, model: Conventions) -> list[TrainedRow]:
    spans = _spans(row, model, is_packed=False)
    return [row] if len(spans) < 2 else [_part(row, *span) for span in spans]


def _spans(row: TrainedRow, model: Conventions, is_packed: bool) -> list[Span]:
    """Where a row does not say so, a document starts at BOS, or where a new chat follows one."""
    ids, chat = row.ids, model.chat
    if row.misfits or len(row.labels or ids) != len(ids):
        return [(0, len(ids))]
    if row.lengths or row.source or is_frame(row, model):
        return list(pairwise(sorted({0, *accumulate(row.lengths), len(ids)})))
    is_in_turns = chat and any(model.spelling[model.bos or 0] in mark for mark in chat.between.values())
    is_bos_a_start = model.bos not in model.stops and not is_in_turns
    ending = chat.ending if chat and (is_packed or not chat.opens_like_a_turn) else None

    def starts_here(at: int) -> bool:
        if ids[at] == model.bos and is_bos_a_start:
            return ids[at - 1] != model.bos
        is_after_a_chat = ids[max(at - len(ending or ()), 0) : at] == ending
        return (is_after_a_chat or (ids[at - 1] in model.stops and ids[at] == model.bos)) and model.opens(
            ids, at
        )

    starts = [at for at, token in enumerate(ids) if token in model.first_tokens and at and starts_here(at)]
    if (
        is_packed and chat and chat.opens_like_a_turn
    ):  # A question does not start the chat of its system prompt.
        ends_in_an_answer = (
            chat.header in model.spelling.of(ids[first:last]) for first, last in pairwise([0, *starts])
        )
        starts = [at for at, is_start in zip(starts, list(ends_in_an_answer), strict=True) if is_start]
    if is_packed and not starts and not model.completion_bos and not model.read_chat(ids):
        starts = [
            at for at in range(1, len(ids)) if ids[at - 1] in model.stops and ids[at] not in model.stops
        ]
    return list(pairwise([0, *starts, len(ids)]))


class _Neighbourhood:
    """Consecutive rows, among which the pieces of documents are put together."""

    def __init__(self, rows: Sequence[TrainedRow], model: Conventions) -> None:
        self._model, self._rows = model, [_without_padding(row, model) for row in rows]
        self._lengths = [len(row.ids) for row in self._rows]
        self._stopping = cache(self._trains_a_stop)
        self.documents: list[list[Document | NotCompared]] = [[] for _ in rows]
        self.begun: list[list[Document]] = [[] for _ in rows]
        """The documents that start in each row."""
        self.lengths: list[list[int]] = [[] for _ in rows]

    def take_apart(self, wanted: range) -> None:
        runs: list[list[int]] = []
        for at in range(len(self._rows)):
            if at and self._continues(at, is_in_a_run=len(runs[-1]) > 1):
                runs[-1].append(at)
            else:
                runs.append([at])
        is_marked = any(self._rows[at].lengths for at in wanted)
        documents = [
            each
            for run in runs
            if is_marked or (run[0] < wanted.stop and wanted.start <= run[-1])
            for each in self._documents(run)
        ]
        for document, places in self._with_scattered_pieces(documents):
            if isinstance(document, Document):
                self.begun[places[0][0]].append(document)
            for at, length in places:
                self.documents[at].append(document)
                self.lengths[at].append(length)

    def _is_closed(self, row: TrainedRow) -> bool:
        return self._model.last_token(row.ids) in (*self._model.stops, None)

    def _continues(self, at: int, is_in_a_run: bool) -> bool:
        """Tells whether a row may go on where the last one ended. The joined document is then compared."""
        last, row = self._rows[at - 1], self._rows[at]
        if len(last.ids) < len(row.ids) or not (_is_loose(last) and _is_loose(row)):
            return False
        opens = self._model.opens(row.ids)
        if last.lengths or row.lengths:  # TRL's `bfd_split` keeps only the pieces that fill a row in order.
            return (
                last.lengths == row.lengths == [len(row.ids)] == [self._longest(at)]
                and not opens
                and bool(self._model.openings)
            )
        if self._is_closed(last):
            return is_in_a_run or not (opens or self._is_closed(row)) or self._model.is_blank(row.ids[0])
        return not opens

    def _nearby(self, at: int) -> range:
        return range(max(at - _REACH, 0), min(at + _REACH + 1, len(self._rows)))

    def _longest(self, at: int) -> int:
        return max(self._lengths[max(at - _REACH, 0) : at + _REACH + 1])

    def _trains_a_stop(self, at: int) -> bool:
        row = self._rows[at]
        return any(not self._model.stops.isdisjoint(row.ids[start:stop]) for start, stop in row.trained)

    def _documents(self, run: list[int]) -> Iterable["_Placed"]:
        rows = [self._rows[at] for at in run]
        whole, edges = _joined(rows) if run[1:] else rows[0], [0, *accumulate(len(row.ids) for row in rows)]
        spans = _spans(whole, self._model, is_packed=len(run) > 1)
        for start, stop in spans or [(0, 0)]:
            seams = [edge for edge in edges if start < edge < stop]
            first = min(bisect_right(edges, start), len(run)) - 1
            places = [(run[first + at], b - a) for at, (a, b) in enumerate(pairwise([start, *seams, stop]))]
            at, length = places[-1]
            is_truncated = length == self._longest(at)
            row = _part(whole, start, stop) if spans[1:] else whole
            others_stop = is_truncated and any(map(self._stopping, self._nearby(at)))
            yield (
                Document(row, self._model, tuple(seam - start for seam in seams), is_truncated, others_stop),
                places,
            )

    def _with_scattered_pieces(
        self, documents: list["_Placed"]
    ) -> Iterable[tuple[Document | NotCompared, "_Places"]]:
        """`bfd_split` packs a document's last piece anywhere. Each piece completes at most one document."""
        marked = {
            at: each for at, (each, _) in enumerate(documents) if each.row.lengths and _is_loose(each.row)
        }
        opening = [at for at, each in marked.items() if self._model.opens(each.row.ids)]
        heads = [at for at in opening if marked[at].may_be_truncated]
        tails = sorted(marked.keys() - opening) if opening else []
        head_of: dict[int, int] = {}

        @cache
        def completed(head: int, tail: int) -> Document | None:
            first, last = marked[head], marked[tail]
            if abs(documents[head][1][-1][0] - documents[tail][1][0][0]) > _REACH:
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

        for head in sorted(heads, key=lambda at: not marked[at].outcome.faults) if tails else ():
            match(head, set())
        tail_of = {head: tail for tail, head in head_of.items()}
        for at, (document, places) in enumerate(documents):
            if at in tail_of:
                yield completed(at, tail_of[at]) or document, places + documents[tail_of[at]][1]
            elif at not in head_of:
                is_lost = len(places) >= _REACH or (at in tails and _may_be_a_piece(document))
                yield NotCompared(NOT_COMPARED["piece"]) if is_lost else document, places


_Places = list[tuple[int, int]]
"""Each row that holds a part of a document, with the length of that part."""
_Placed = tuple[Document, _Places]


def _is_loose(row: TrainedRow) -> bool:
    """Only such a row can hold a piece of a document."""
    return bool(row.ids) and not (row.source or row.labels or row.misfits) and row.withheld is None


def _may_be_a_piece(document: Document) -> bool:
    """A piece shows no fault but that its start is missing."""
    keys = {fault.key for fault in document.outcome.faults}
    return "start-cut" in keys or (document.chat is None and document.is_whole_text and "bos-lost" in keys)


def _parts(inspected: InspectedModel, rows: Sequence[TrainedRow], wanted: range) -> list[RowParts]:
    around = _Neighbourhood(rows, conventions_of(inspected))
    around.take_apart(wanted)
    parts = []
    for at in wanted:
        row, served = rows[at], [case for document in around.begun[at] for case in document.served]
        figures = Counter(
            with_source=int(row.source is not None),
            without_source=int(row.source is None),
            withheld=int(row.withheld is not None),
            prompts=len(served),
            tokens=len(row.ids),
            trained_tokens=row.trained_tokens,
        )
        parts.append(RowParts(around.documents[at], served, around.lengths[at], figures))
    return parts


def _with_file_in_view(violation: Violation, figures: Mapping[str, int]) -> Violation:
    if violation.key != "trains-nothing" or figures.get("trained_tokens"):
        return violation
    fix = "Correct the mask: the marker of an answer was probably not found."
    return replace(violation, summary="no token of any row is trained", fix=fix)


KIND = DataKind("trained", TrainedRow, open_trained, _parts, _REACH, _with_file_in_view)


@once
def _structural_tokens(inspected: InspectedModel) -> frozenset[int]:
    """Other added tokens may be the user's words, or the codes of a recording."""
    model, facts, profile = conventions_of(inspected), inspected.facts, inspected.use.profile
    templates = "".join(facts.chat_templates.values())
    marks = b"".join(model.chat.between.values()) if model.chat else b""
    written = (
        token.id
        for token in facts.added_tokens
        if token.content in templates or token.content.encode() in marks
    )
    framing = (profile.bos_id, profile.eos_id) if profile else ()
    return model.added & {*written, *framing, *model.stops, model.bos, model.pad}


def without_text(inspected: InspectedModel, row: TrainedRow, verdicts: Sequence[Verdict]) -> TrainedRow:
    """Keeps the template's tokens, the mask, the lengths, and the names of what the comparison found.

    What depends only on how the model is shipped, its context and its stop tokens, is judged again later.
    """
    if row.withheld is not None:
        return row
    model, names = conventions_of(inspected), {reason: name for name, reason in NOT_COMPARED.items()}
    found = [each.key for each in verdicts if isinstance(each, Violation)]
    found += [names.get(each.reason, "refused") for each in verdicts if isinstance(each, NotCompared)]
    ends = {token for start, stop in row.trained for token in model.stops.intersection(row.ids[start:stop])}
    if "end-is-no-stop" in found and model.chat:
        ends |= model.added.intersection(model.chat.ending)
    shown = _structural_tokens(inspected)
    return replace(
        row,
        ids=[token if token in shown else WITHHELD for token in row.ids],
        labels=None,
        misfits={},
        source=None,
        padded_with=row.padded_with if row.padded_with in shown else None,
        withheld=sorted(set(found) - {"too-long", "end-is-no-stop"}),
        stops=sorted(ends),
    )
