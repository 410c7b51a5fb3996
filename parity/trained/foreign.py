"""Tells whether IDs with no source are another tokenizer's, by encoding again the text that they spell.

A model may sample a word in several short tokens where the tokenizer has one. So in trained text only two
things count as oddities: a cut that the tokenizer makes inside a stored token, and bytes that are no text.
Among four vocabularies, another's IDs had 5 to 20 of those in 100 tokens of prose, and a tokenizer's own had
none. Text that was encoded three characters at a time had fewer than 2.
"""

import re
from dataclasses import dataclass
from itertools import groupby

from parity.cases import Encode
from parity.trained.conventions import Conventions
from parity.trained.documents import Document

_MOST_TOKENS, _MOST_PASSAGES = 128, 4
_CUTS_WHERE_PIECES_JOIN = 2
"""A prompt that was put together from pieces has a few more cuts than the tokenizer makes."""
_FIRST_WORD = re.compile(r"\A\s*\S{0,12}")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_PLACEHOLDER = re.compile(r"(control_|reserved_special_token_|unused)\d")
_REPURPOSED_PLACEHOLDERS = 4
_NO_TEXT = "\ufffd"


@dataclass(frozen=True)
class Threshold:
    least: int
    share: float

    def is_met(self, oddities: int, tokens: int) -> bool:
        return oddities >= self.least and oddities > self.share * tokens


IN_ONE_ROW, IN_ALL_ROWS = Threshold(8, 0.06), Threshold(4, 0.025)
WITH_NO_STOP_TOKEN = Threshold(2, 0.02)
"""Less is needed where no row holds a token that stops this model."""


@dataclass(frozen=True)
class Passage:
    """A run of a document's ordinary tokens."""

    ids: list[int]
    is_prompt: bool
    case: Encode


def passages_of(document: Document, is_sampled: bool, model: Conventions) -> list[Passage]:
    """Returns the longest runs at the start of the masked prompt, and of what follows it."""
    start = document.trained[0][0] if document.trained and not document.is_whole_text else 0
    parts = {True: document.ids[:start], False: [] if is_sampled and start else document.ids[start:]}
    runs = [
        (list(run), is_prompt)
        for is_prompt, ids in parts.items()
        for is_added, run in groupby(ids[:_MOST_TOKENS], model.added.__contains__)
        if not is_added
    ]
    passages = []
    for ids, is_prompt in sorted(runs, key=lambda run: -len(run[0]))[:_MOST_PASSAGES]:
        text = model.spelling.of(ids).decode(errors="replace")
        bare = text if model.pipeline.byte_level else text.removeprefix(" ")
        passages.append(Passage(ids, is_prompt, Encode(bare)))
    return passages


def oddities(passage: Passage, again: list[int], model: Conventions) -> int:
    """`again` holds the IDs that the tokenizer gives the passage's text."""
    if again == passage.ids:
        return 0
    stored, respelled = model.spelling.of(passage.ids), model.spelling.of(again)
    # The first and the last character may have been cut in two.
    inner = stored.replace(_NO_TEXT.encode(), b"?").decode(errors="replace").strip(_NO_TEXT)
    text = stored.decode(errors="replace")
    if respelled.lstrip(b" ") != text.encode().lstrip(b" "):
        return inner.count(_NO_TEXT)  # A normalizer changed the text, so the cuts cannot be compared.
    # The first word is left out: it may be the end of a longer one, or have gained a dummy prefix.
    rest = len(text) - len(_FIRST_WORD.findall(text)[0])
    ours, theirs = ({cut for cut in _cuts(ids, model) if cut <= rest} for ids in (again, passage.ids))
    extra_cuts = max(len(theirs - ours) - _CUTS_WHERE_PIECES_JOIN, 0) if passage.is_prompt else 0
    return inner.count(_NO_TEXT) + len(ours - theirs) + extra_cuts


def unlikely_tokens(document: Document, model: Conventions) -> int:
    """Counts control characters and placeholder tokens, up to a few, since sound rows may hold some too."""
    ids = document.ids[:_MOST_TOKENS]
    placeholders = {
        token for token in model.special.intersection(ids) if _PLACEHOLDER.search(model.piece(token))
    }
    controls = _CONTROL_CHARACTER.findall(model.spelling.of(ids))
    return min(len(controls) + max(len(placeholders) - _REPURPOSED_PLACEHOLDERS, 0), IN_ALL_ROWS.least)


def _cuts(ids: list[int], model: Conventions) -> set[int]:
    """Counts each cut in characters from the end, since a dummy prefix may have been added at the start."""
    text = model.spelling.of(ids)
    starts = (at for at in model.spelling.offsets(ids)[1:] if at < len(text) and not 0x80 <= text[at] < 0xC0)
    return {len(text[at:].decode(errors="replace")) for at in starts}
