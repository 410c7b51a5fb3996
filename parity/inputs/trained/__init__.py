"""Trained rows as a kind of data: a row holds documents, and packing may spread one over several rows."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from parity.cases.trained_row import TrainedRow
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared, Violation
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.trained.causes import NOT_COMPARED, Fault, violation
from parity.inputs.trained.conventions import conventions_of
from parity.inputs.trained.document import Document
from parity.inputs.trained.images import images_of
from parity.inputs.trained.packing import REACH, documents_by_row, documents_in
from parity.inputs.trained.reading import open_trained, trained_row
from parity.inputs.trained.unmasked import is_unmasked, parts_of
from parity.inputs.trained.withheld import without_text

__all__ = [
    "KIND",
    "Document",
    "each_document",
    "noted_by_callback",
    "open_trained",
    "trained_row",
    "without_text",
]

T = TypeVar("T")


def each_document(
    work: Callable[[Document], Iterable[T]],
) -> Callable[[InspectedModel, Document | TrainedRow], Iterator[T]]:
    """Lets a rule about one document take a whole row too."""

    def on_all(inspected: InspectedModel, given: Document | TrainedRow) -> Iterator[T]:
        if isinstance(given, Document):
            yield from work(given)
        elif not is_unmasked(inspected, given):
            for document in documents_in(given, conventions_of(inspected)):
                yield from work(document)

    return on_all


def noted_by_callback(
    keys: Container[str],
) -> Callable[[InspectedModel, Document | TrainedRow], Iterator[Violation]]:
    """Gives a rule those of these faults that the callback noted on a row, of any kind of model."""

    def on_row(inspected: InspectedModel, given: Document | TrainedRow) -> Iterator[Violation]:
        row = given.row if isinstance(given, Document) else given
        for key, tokens in row.run_faults.items():
            # A classifier or an embedder writes no token, and so needs no output row.
            if key in keys and not (key.startswith("output") and is_unmasked(inspected, row)):
                yield violation(Fault(key, token=min(tokens, default=None)), row, conventions_of(inspected))

    return on_row


def _parts(inspected: InspectedModel, rows: Sequence[TrainedRow], wanted: range) -> list[RowParts]:
    if all(is_unmasked(inspected, rows[at]) for at in wanted):
        return [parts_of(rows[at]) for at in wanted]
    rows = list(map(images_of(conventions_of(inspected)).with_usable_source, rows))
    parts = []
    for at, pieces in documents_by_row(rows, conventions_of(inspected), wanted).items():
        row, out_of_reach = rows[at], NotCompared(NOT_COMPARED["piece"])
        inputs = [out_of_reach if each.is_incomplete else each.document for each in pieces]
        served = [case for each in pieces if each.is_first for case in each.document.served]
        figures = Counter(
            with_source=int(row.source is not None),
            without_source=int(row.source is None),
            withheld=int(row.withheld is not None),
            prompts=len(served),
            tokens=len(row.ids),
            trained_tokens=row.trained_tokens,
            rejected=int(row.rejected),
            rejected_cut=int(row.rejected and any(_is_cut_off(each.document) for each in pieces)),
        )
        own = RowParts(inputs, served, [each.length for each in pieces if each.length], figures)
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


KIND = DataKind("trained", TrainedRow, open_trained, _parts, REACH, _with_file_in_view)
