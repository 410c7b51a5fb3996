"""Turns a tally of trained rows into evidence, and into notes on what could not be compared."""

from collections.abc import Iterator
from functools import cache, partial

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer
from parity.cases.trained_row import TrainedRow, spans_within
from parity.cases.witness import Witness
from parity.explain import Evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import side_result
from parity.fingerprints import Fingerprints
from parity.redaction import private
from parity.severity import Circumstances
from parity.text import plural
from parity.trained.conventions import Conventions
from parity.trained.documents import documents_of
from parity.trained.faults import KINDS, Excuse, Fault
from parity.trained.judge import Count, judge_rows
from parity.trained.prompts import MOST_ANSWERS
from parity.trained.tally import FaultyRows, TrainedTally

RULE = "trained"
"""The name under which a repro file stores a trained row's fault, as `trained:KIND`."""


def trained_evidence(tally: TrainedTally, model: Conventions, side: Side) -> list[Evidence]:
    return [_evidence(kind, rows, model, side) for kind, rows in tally.standing().items()]


def _evidence(name: str, rows: FaultyRows, model: Conventions, side: Side) -> Evidence:
    kind, fault = KINDS[name], rows.fault
    summary, proof = kind.summary.format(token=private(fault.token)), kind.proof if fault.proven else None
    diagnosis = Diagnosis(kind.cause, summary, kind.stage, proof, f"{RULE}:{fault.kind}", kind.fix)
    return Evidence(
        diagnosis,
        Circumstances(kind.seen, own_data=True),
        Fingerprints(rows.count, rows.digest),
        cache(partial(_smallest, diagnosis, rows, model, side)),
        (side,),
        RULE,
        rows.places,
    )


def _smallest(
    diagnosis: Diagnosis, rows: FaultyRows, model: Conventions, side: Side
) -> tuple[Diagnosis, Witness]:
    """Keeps only the document that has the fault, if that still shows it alone."""
    row, fault = rows.row, rows.fault
    start, stop = _document_around(row, fault.position, model)
    if stop - start < len(row.ids) and row.labels is None:
        ids, trained = row.ids[start:stop], spans_within(row.trained, start, stop)
        alone = replace(row, ids=ids, trained=trained, lengths=[len(ids)] if row.lengths else [])
        if same := judge_rows([alone], model, side)[0].faults.get(fault.kind):
            row, fault = alone, same
    return diagnosis, trained_witness(row, fault, model, side, rows.places[0])


def _document_around(row: TrainedRow, position: int | None, model: Conventions) -> tuple[int, int]:
    spans = ((each.start, each.start + len(each.ids)) for each in documents_of(row, model))
    around = (span for span in spans if position is not None and span[0] <= position < span[1])
    return next(around, (0, len(row.ids)))


def trained_witness(
    row: TrainedRow, fault: Fault | None, model: Conventions, side: Side, place: str | None = None
) -> Witness:
    """The last side is the row itself. Where a prompt differs, the served one stands before it."""
    sides = [side_result("trained", Answer(row.ids, mask=row.mask), model.pipeline)]
    if fault is None:
        return Witness(row, None, sides)
    if fault.served is not None:
        earlier = row.ids[: _document_around(row, fault.position, model)[0]]
        sides.insert(0, side_result(f"served ({side.label})", Answer(earlier + fault.served), model.pipeline))
    return Witness(row, None, sides, fault.position, dict(fault.values), place)


def what_was_not_compared(name: str, tally: TrainedTally) -> Iterator[str]:
    def rows(count: Count) -> str:
        return f"{name}: in {tally[count]:,} of {plural(tally[Count.ROWS], 'row')}"

    if tally[Count.UNCOMPARED]:
        yield (
            f"{rows(Count.UNCOMPARED)}, no prompt was compared with a served one, since none was found in a "
            "source or in the IDs. Keep `messages`, `text`, or `prompt` and `completion` beside the IDs"
        )
    if tally[Count.READ_BACK]:
        yield (
            f"{rows(Count.READ_BACK)} there is no source, so the prompts were read back from the IDs. "
            "System prompts, tools and what follows a tool call were not compared"
        )
    if tally[Count.WITHHELD]:
        yield (
            f"{rows(Count.WITHHELD)} the text is withheld, so prompts were compared only when they were "
            "recorded, with the tokenizer of that time"
        )
    if tally[Count.ANSWERS_LEFT_OUT]:
        yield (
            f"{name}: {plural(tally[Count.ANSWERS_LEFT_OUT], 'prompt')} in the middle of conversations with "
            f"over {MOST_ANSWERS} answers went uncompared"
        )
    if tally.holds(Excuse.PACKING_CUTS):
        yield (
            f"{name}: some rows start in the middle of a document, as packing leaves them. So a cut answer, "
            "a missing BOS and a row with no trained token were taken to be sound"
        )
    elif "never-stops" in tally.faulty and tally.holds(Excuse.OTHERS_STOP):
        cut = plural(tally.faulty["never-stops"].count, "row")
        yield f"{name}: in {cut} a text breaks off with no stop token, as truncation or packing leaves it"
