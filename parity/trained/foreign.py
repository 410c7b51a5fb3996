"""Tells whether IDs with no source are another tokenizer's, by encoding again the text that they spell.

A model may sample a word in several short tokens where the tokenizer has one. So only two things count as
oddities: a cut that the tokenizer makes inside a stored token, and bytes that are no text.
"""

from dataclasses import dataclass
from itertools import groupby

from parity.cases import Encode
from parity.trained.conventions import Conventions
from parity.trained.documents import Document

_MOST_TOKENS = 256
_SHORTEST_PROMPT = 32
_NO_TEXT = "\ufffd"
_LEAST_ODDITIES = 4
_SHARE_IN_ONE_ROW, _SHARE_IN_ALL_ROWS = 0.06, 0.025


@dataclass(frozen=True)
class Passage:
    """A run of a document's ordinary tokens."""

    ids: list[int]
    case: Encode


def passage_of(document: Document, model: Conventions) -> Passage:
    """Prefers a prompt, since an answer may have been sampled."""
    prompt = document.ids[: document.trained[0][0]] if document.trained else []
    ids = (prompt if len(prompt) >= _SHORTEST_PROMPT else document.ids)[:_MOST_TOKENS]
    runs = (list(run) for is_added, run in groupby(ids, model.added.__contains__) if not is_added)
    longest = max(runs, key=len, default=[])
    text = model.spelling.of(longest).decode(errors="replace")
    return Passage(longest, Encode(text if model.pipeline.byte_level else text.removeprefix(" ")))


def oddities(passage: Passage, again: list[int], model: Conventions) -> int:
    """`again` holds the IDs of the passage's text. Cuts are counted in characters, from the end."""

    def cuts(ids: list[int]) -> set[int]:
        text = model.spelling.of(ids)
        starts = (at for at in model.spelling.offsets(ids)[1:-1] if not 0x80 <= text[at : at + 1][0] < 0xC0)
        if text.isascii():
            return {len(text) - at for at in starts}
        return {len(text[at:].decode(errors="replace")) for at in starts}

    if again == passage.ids:
        return 0
    # The first and the last character may have been cut in two.
    inner = model.spelling.of(passage.ids).replace(_NO_TEXT.encode(), b"?").decode(errors="replace")
    return inner.strip(_NO_TEXT).count(_NO_TEXT) + len(cuts(again) - cuts(passage.ids))


def is_foreign(count: int, tokens: int, *, in_one_row: bool) -> bool:
    share = _SHARE_IN_ONE_ROW if in_one_row else _SHARE_IN_ALL_ROWS
    return count >= _LEAST_ODDITIES * (2 if in_one_row else 1) and count > share * tokens
