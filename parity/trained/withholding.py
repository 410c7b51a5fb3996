"""Takes the user's text out of a trained row, and keeps what can still be judged without it."""

from msgspec.structs import replace

from parity.cases.trained_row import WITHHELD, TrainedRow
from parity.records.frames import IGNORED_LABEL
from parity.trained.conventions import Conventions
from parity.trained.faults import KINDS
from parity.trained.judge import Judgement


def without_text(row: TrainedRow, judgement: Judgement, model: Conventions) -> TrainedRow:
    """Keeps the added tokens, the mask, the lengths, and the names of the faults that only the text shows.

    After an added token, whitespace and the template's first token stay too. They tell a doubled EOS from
    an empty turn, and a new chat from the rest of one.
    """
    ids: list[int] = []
    for token in row.ids:
        is_after_a_mark = not ids or ids[-1] != WITHHELD
        is_filler = token in model.first_tokens or (token in model.pipeline.pieces and model.is_blank(token))
        is_kept = token in model.added or token in model.stops or (is_after_a_mark and is_filler)
        ids.append(token if is_kept else WITHHELD)
    labels = row.labels and [
        label if label == IGNORED_LABEL or label in model.added else WITHHELD for label in row.labels
    ]
    unseen = ("unknown-id", "labels-shifted", "labels-differ")
    faults = [kind for kind in judgement.faults if KINDS[kind].needs_text or kind in unseen]
    padded_with = row.padded_with if row.padded_with in model.added else None
    return replace(row, ids=ids, labels=labels, source=None, padded_with=padded_with, withheld=faults)
