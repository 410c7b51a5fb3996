"""Takes a row apart into the documents that were packed into it, without its padding."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from parity.cases.trained_row import WITHHELD, Span, TrainedRow, spans_within
from parity.trained.conventions import Conventions

_SHORTEST_PADDING_BY_EOS = 3


@dataclass(frozen=True)
class Document:
    ids: list[int]
    trained: list[Span]
    start: int
    """Its position in the row."""
    padded_with: int | None
    ends_a_pack: bool
    """It is the last of several in its row, so the next row may hold the rest of it."""
    is_frame: bool
    """It is a table's training frame: a prompt, and then records between BOS and EOS."""

    @property
    def is_whole_text(self) -> bool:
        """The loss covers its prompt too. No token predicts the first, so that one may be masked."""
        return bool(self.trained) and self.trained[0][0] <= 1

    def trains(self, position: int) -> bool:
        return any(start <= position < stop for start, stop in self.trained)


def without_padding(row: TrainedRow, model: Conventions) -> Span:
    """Finds the padding that no mask marked. Where pad is EOS, the first of a trained run is a real EOS."""
    ids, start, stop = row.ids, 0, len(row.ids)
    while stop and ids[stop - 1] == model.pad:
        stop -= 1
    if model.pad in model.stops and row.trained and row.trained[-1][1] > stop:
        trained_to = row.trained[-1][1]
        stop = trained_to if trained_to - stop < _SHORTEST_PADDING_BY_EOS else stop + 1
    while start < stop and ids[start] == model.pad and model.pad != model.bos:
        start += 1
    return start, stop


def documents_of(row: TrainedRow, model: Conventions) -> list[Document]:
    start, stop = without_padding(row, model)
    is_frame = _is_frame(row, model)
    if row.lengths:
        cuts = list(accumulate(row.lengths))
    else:
        cuts = [] if row.source or is_frame else _unmarked_starts(row.ids, model)
    edges = sorted({start, stop, *(cut for cut in cuts if start < cut < stop)})
    padded_with = row.ids[stop] if stop < len(row.ids) else row.padded_with
    return [
        Document(
            row.ids[first:last],
            spans_within(row.trained, first, last),
            first,
            padded_with if last == stop else None,
            first > start and last == stop,
            is_frame,
        )
        for first, last in pairwise(edges)
    ]


def _is_frame(row: TrainedRow, model: Conventions) -> bool:
    if model.profile is None or row.source is not None or len(row.trained) != 1:
        return False
    start = row.trained[0][0]
    opening = row.ids[start : start + 3]
    is_record = model.spelling.of(opening[1:]).lstrip().startswith(b"{") or opening[1:2] == [WITHHELD]
    return start > 1 and opening[0] == model.profile.bos_id and is_record


def _unmarked_starts(ids: list[int], model: Conventions) -> list[int]:
    """Finds where documents start in a row that does not say so: at BOS, or where a new chat follows one."""
    chat = model.chat
    is_bos_a_start = model.bos not in model.stops and not (chat and chat.repeats_bos)
    ending = chat.ending if chat else []

    def starts_here(at: int) -> bool:
        if ids[at] == model.bos and is_bos_a_start:
            return ids[at - 1] != model.bos
        is_after_a_chat = ids[max(at - len(ending), 0) : at] == ending or ids[at - 1 : at + 1] == [
            *ending[:1],
            model.bos,
        ]
        return bool(chat and is_after_a_chat and any(ids[at : at + len(run)] == run for run in chat.openings))

    return [at for at, token in enumerate(ids) if token in model.first_tokens and at and starts_here(at)]
