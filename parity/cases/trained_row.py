"""A row as a trainer fed it to the model. Snapshots and reports store it, so a new field needs a default."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from parity.cases.operations.base import StoredInput
from parity.data.images import described
from parity.text import as_json, plural, quoted

WITHHELD = -1
"""Stands for each token of the user's text in a row that was stored without it."""
CONTINUED, REJECTED, SCORED = "parity_continued", "parity_rejected", "parity_scored"
SAMPLED, MAY_BE_CUT = "parity_sampled", "parity_may_be_cut"
"""These five columns carry the fields of a row, or of its source, that have those names."""
StoredIds = list[Annotated[int, msgspec.Meta(ge=-(1 << 32), lt=1 << 32)]]
"""IDs as a file holds them, which need not be any tokenizer's."""
Position = Annotated[int, msgspec.Meta(ge=0)]
Span = tuple[Position, Position]
"""A run of tokens: its first position, and the one after its last."""


class RowSource(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a row was made from: a conversation, a prompt and its completion, or a text."""

    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    prompt: str | None = None
    text: str = ""
    """The whole text or, after a prompt, its completion."""
    sampled: bool = False
    """The last answer is only what the trainer parsed from a sample, so just the prompt is compared."""
    columns: dict[str, str] = {}
    """For an embedder, a reranker or a classifier, the record's other texts. The IDs show which were used."""
    ends_in_completion: bool = False
    """The messages are a prompt and its completion, so the last answer is the one to train."""


class TrainedRow(StoredInput, frozen=True, omit_defaults=True, tag="trained"):
    ids: StoredIds
    """The IDs, without the padding that an attention mask or a length marked."""
    trained: list[Span]
    """The runs of tokens that the loss covers."""
    source: RowSource | None = None
    lengths: list[Position] = []
    """The length of each document, where the row says how it was packed."""
    labels: StoredIds | None = None
    """The labels are kept only where they are not simply the IDs of the trained tokens."""
    padded_with: int | None = None
    """The first ID of the padding that followed."""
    trains_padding: bool = False
    sampled: bool = False
    """The model wrote the answers itself, as in reinforcement learning."""
    withheld: list[str] | None = None
    """In a row that was stored without its text, the faults that the text showed before it was taken out."""
    stops: list[int] | None = None
    """In such a row, the tokens that ended its trained answers. The first release did not store them."""
    misfits: dict[str, int] = {}
    """The length of each column that should have one value for each ID, and does not."""
    continued: bool = False
    """The trainer has split its last document, and trains the rest of it elsewhere."""
    class_column: str | None = None
    """The column that holds a class or a score for the whole row: `label` or `labels`."""
    rejected: bool = False
    """Preference training steers the model away from its answer."""
    scored: bool = False
    """A reward model reads it whole, and no token of it is predicted."""
    run_faults: dict[str, StoredIds] = {}
    """What the callback saw to be wrong with the run that trained it, with the tokens that this concerns."""
    token_types: list[int] | None = None
    """The `token_type_ids`. This and the next are read only for an embedder, a reranker or a classifier."""
    has_attention_mask: bool = False
    attends_padding: bool = False
    """Pad tokens came before these IDs, and no attention mask hid them."""
    trained_after: Position = 0
    """For how many tokens the labels of the last answer go on into the padding."""
    may_be_cut: bool = False
    """The trainer cut it only as it made a batch, to a length that is not known."""

    def __post_init__(self) -> None:
        if any(not start < stop <= len(self.ids) for start, stop in self.trained):
            raise ValueError("a trained run lies outside the row")

    @property
    def mask(self) -> list[int]:
        """For each ID, 1 if it is trained and 0 if it is not."""
        mask = [0] * len(self.ids)
        for start, stop in self.trained:
            mask[start:stop] = [1] * (stop - start)
        return mask

    @property
    def has_misfits(self) -> bool:
        """Its labels or a mask do not have one value for each ID."""
        return bool(self.misfits) or (self.labels is not None and len(self.labels) != len(self.ids))

    @property
    def is_one_document(self) -> bool:
        """It is not marked as packed, and has no ID that only stands for something else."""
        return min(self.ids, default=0) >= 0 and not self.lengths[1:]

    @property
    def trained_tokens(self) -> int:
        return sum(stop - start for start, stop in self.trained)

    def with_trained_token(self, token: int) -> "TrainedRow":
        """Returns the row with one more token, which ends its last document and is trained."""
        return msgspec.structs.replace(
            self,
            ids=[*self.ids, token],
            trained=spans_of([*self.mask, 1]),
            labels=self.labels and [*self.labels, token],
            lengths=[*self.lengths[:-1], *(last + 1 for last in self.lengths[-1:])],
        )

    def describe(self) -> str:
        row, source = f"{plural(len(self.ids), 'token')}, {self.trained_tokens:,} trained", self.source
        if source is None:
            return row
        if source.messages is not None:
            return f"{row}, from the chat {as_json(described(source.messages))}"
        if source.prompt is not None:
            return f"{row}, from the prompt {quoted(source.prompt)} and the completion {quoted(source.text)}"
        if source.columns and not source.text:
            return f"{row}, from the columns {as_json(source.columns)}"
        return f"{row}, from the text {quoted(source.text)}"


def spans_within(spans: list[Span], start: int, stop: int) -> list[Span]:
    """Returns the parts of the spans that lie between two positions, counted from the first."""
    clipped = ((max(first, start) - start, min(last, stop) - start) for first, last in spans)
    return [(first, last) for first, last in clipped if first < last]


def spans_of(mask: Iterable[int]) -> list[Span]:
    return [run.span() for run in re.finditer(b"\x01+", bytes(mask))]
