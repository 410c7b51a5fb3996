"""Trained rows as a kind of data: a row holds documents, and packing may spread one over several rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from parity.cases.trained_row import WITHHELD, Span, TrainedRow, spans_of, spans_within
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.trained.causes import NOT_COMPARED, OF_RUN
from parity.inputs.trained.expected import Document
from parity.inputs.trained.images import images_of
from parity.inputs.trained.reading import Conventions, conventions_of, open_trained, trained_row
from parity.inputs.trained.unmasked import JUDGED_WHOLE, is_unmasked, parts_of
from parity.memo import once

__all__ = ["KIND", "Document", "each_document", "open_trained", "trained_row", "without_text"]

_REACH = 128
_SHORTEST_PADDING_BY_EOS = 3
T = TypeVar("T")


def each_document(
    work: Callable[[Document], Iterable[T]],
) -> Callable[[InspectedModel, Document | TrainedRow], Iterator[T]]:
    """Lets a rule about one document take a row too. With no neighbours, that has no excuse for a cut."""

    def on_all(inspected: InspectedModel, given: Document | TrainedRow) -> Iterator[T]:
        if isinstance(given, Document):
            yield from work(given)
            return
        if is_unmasked(inspected, given):
            return
        model = conventions_of(inspected)
        row = _without_padding(given, model)
        for span in _spans(row, model, is_packed=False):
            yield from work(Document(_part(row, *span), model))

    return on_all


def _without_padding(row: TrainedRow, model: Conventions) -> TrainedRow:
    """Finds the padding that no mask marked. Where pad is EOS, one that ends a turn is no padding."""
    ids, start, stop = row.ids, 0, len(row.ids)
    if row.has_misfits:
        return row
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
        continued=row.continued and is_last,
    )


def _joined(rows: Sequence[TrainedRow]) -> TrainedRow:
    ids, mask = [token for row in rows for token in row.ids], [bit for row in rows for bit in row.mask]
    return replace(rows[-1], ids=ids, trained=spans_of(mask), lengths=[len(ids)] if rows[-1].lengths else [])


def _spans(row: TrainedRow, model: Conventions, is_packed: bool) -> list[Span]:
    """Where a row does not say so, a document starts at BOS, or where a new chat follows one."""
    ids, chat = row.ids, model.chat
    if row.has_misfits or not ids:
        return [(0, len(ids))]
    if row.lengths or row.source or model.is_frame(row):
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
    return list(pairwise([0, *starts, len(ids)]))


class _Placed(NamedTuple):
    document: Document
    parts: list[tuple[int, int]]
    """Each row that holds a part of it, with the length of that part."""
    is_incomplete: bool = False
    """Packing put a part of it into a row that is out of reach."""


class _Neighbourhood:
    """Consecutive rows, among which the pieces of documents are put together."""

    def __init__(self, rows: Sequence[TrainedRow], model: Conventions) -> None:
        self._model, self._rows = model, [_without_padding(row, model) for row in rows]
        self._lengths = [len(row.ids) for row in self._rows]
        self._stopping = cache(lambda at: bool(_trained_stops(self._rows[at], model)))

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
        return max(self._lengths[max(at - _REACH, 0) : at + _REACH + 1])

    def _documents(self, run: list[int]) -> Iterator[_Placed]:
        rows = [self._rows[at] for at in run]
        whole, edges = _joined(rows) if run[1:] else rows[0], [0, *accumulate(len(row.ids) for row in rows)]
        for start, stop in _spans(whole, self._model, is_packed=len(run) > 1):
            seams = tuple(edge - start for edge in edges if start < edge < stop)
            first = run[min(bisect_right(edges, start), len(run)) - 1]
            parts = [(at, b - a) for at, (a, b) in enumerate(pairwise([0, *seams, stop - start]), first)]
            last, length = parts[-1]
            is_full, nearby = length == self._longest(last), range(len(self._rows))[max(last - _REACH, 0) :]
            others_stop = is_full and any(map(self._stopping, nearby[: min(last, _REACH) + _REACH + 1]))
            document = Document(_part(whole, start, stop), self._model, seams, is_full, others_stop)
            follows_a_split = not start and first and self._rows[first - 1].continued
            yield _Placed(
                document, parts, len(parts) >= _REACH or bool(follows_a_split and _lacks_its_start(document))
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
            if abs(placed[head].parts[-1][0] - placed[tail].parts[0][0]) > _REACH:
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


def _trained_stops(row: TrainedRow, model: Conventions) -> set[int]:
    return {token for start, stop in row.trained for token in model.stops.intersection(row.ids[start:stop])}


def _parts(inspected: InspectedModel, rows: Sequence[TrainedRow], wanted: range) -> list[RowParts]:
    if all(is_unmasked(inspected, rows[at]) for at in wanted):
        return [parts_of(rows[at]) for at in wanted]
    rows = list(map(images_of(conventions_of(inspected)).with_usable_source, rows))
    held: dict[int, list[tuple[_Placed, int]]] = {at: [] for at in wanted}
    for placed in _Neighbourhood(rows, conventions_of(inspected)).documents(wanted):
        for at, length in placed.parts:
            held.get(at, []).append((placed, length))
    parts = []
    for at, pieces in held.items():
        row, piece = rows[at], NotCompared(NOT_COMPARED["piece"])
        inputs = [piece if each.is_incomplete else each.document for each, _ in pieces]
        served = [case for each, _ in pieces if each.parts[0][0] == at for case in each.document.served]
        figures = Counter(
            with_source=int(row.source is not None),
            without_source=int(row.source is None),
            withheld=int(row.withheld is not None),
            prompts=len(served),
            tokens=len(row.ids),
            trained_tokens=row.trained_tokens,
            rejected=int(row.rejected),
            rejected_cut=int(row.rejected and any(_is_cut_off(each.document) for each, _ in pieces)),
        )
        own = RowParts(inputs, served, [length for _, length in pieces], figures)
        parts.append(parts_of(row) if is_unmasked(inspected, row) else own)
    return parts


def _is_cut_off(document: Document) -> bool:
    row, model = document.row, document.model
    # The last token rules out most rows, with no question to a backend.
    is_open = row.withheld is not None or model.last_token(row.ids) not in model.stops
    return is_open and any(fault.key == "rejected-cut" for fault in document.outcome.faults)


def _with_file_in_view(violation: Violation, figures: Mapping[str, int]) -> Violation:
    if violation.key == "rejected-cut" and (cut := figures.get("rejected_cut")):
        count = figures["rejected"]
        summary = f"the length limit cuts off {cut:,} of {count:,} rejected answers ({cut / count:.1%})"
        return replace(violation, summary=summary)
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
    # No rule agrees with a row that has a fault, which is no refusal.
    reasons = [each.reason for each in verdicts if isinstance(each, NotCompared)]
    found += [names.get(reason, "refused") for reason in reasons if reason in names or not found]
    found += [JUDGED_WHOLE] * is_unmasked(inspected, row)
    may_be_a_chat = (
        model.read_chat(row.ids) if model.chat else model.added.intersection(row.ids[1:-1]) - model.stops
    )
    if not (model.serves_chats or model.is_frame(row) or may_be_a_chat):
        found.append("plain")  # It may yet be shipped with a template, or checked as one that serves chats.
    ends = _trained_stops(row, model)
    if "end-is-no-stop" in found and model.chat:
        ends |= model.added.intersection(model.chat.ending)
    shown = _structural_tokens(inspected)
    return replace(
        row,
        ids=[token if token in shown else WITHHELD for token in row.ids],
        labels=None,
        misfits={},
        token_types=None,
        source=None,
        padded_with=row.padded_with if row.padded_with in shown else None,
        withheld=sorted(set(found) - {"too-long", "end-is-no-stop", *OF_RUN}),
        run_faults={key: sorted(shown.intersection(tokens)) for key, tokens in row.run_faults.items()},
        stops=sorted(ends),
    )
