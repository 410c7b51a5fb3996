"""The rules for the user's rows. `check` and `scan` count rows in their own ways, and both end here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from parity.backends import Side
from parity.causes import Cause
from parity.data import BadLines
from parity.data.discovery import Kind
from parity.errors import NotRunError
from parity.explain import Evidence, metadata_evidence
from parity.explain.diagnosis import Diagnosis
from parity.fingerprints import Fingerprints
from parity.rules import ROW_RULES, Rule
from parity.rules.completion_boundary import RULE as BOUNDARY
from parity.run.outcome import Outcome
from parity.run.target import Target
from parity.severity import Circumstances, Seen


@dataclass(frozen=True)
class FlaggedRows:
    """All the rows of one data set that have one problem."""

    count: int
    digest: str
    places: list[str]
    """Where the first few of them stand."""
    details: list[Any]
    """For the first of those places, the reference's refusal or the number of tokens."""


@dataclass(frozen=True)
class RowAudit:
    """What the reference made of one data set."""

    name: str
    kind: Kind
    rows: int
    bad_lines: BadLines
    refused: FlaggedRows | None
    context: int
    too_long: FlaggedRows | None
    """The texts or chats that exceed the context. A table's rows are held to the record contract."""
    violations_of: Callable[[Rule], list[Evidence]]


def require_able(side: Side, kind: Kind) -> None:
    """Stops a cell whose side cannot be given the rows themselves. Decoding their IDs is no substitute."""
    operation = "chat" if kind == "chats" else "encode"
    if operation not in side.operations:
        raise NotRunError(f"{side.name} has no `{operation}`, so choose another backend for this data")


def judge_rows(audit: RowAudit, outcome: Outcome) -> None:
    by_rule = {rule.name: audit.violations_of(rule) for rule in ROW_RULES}
    if by_rule[BOUNDARY.name]:  # That rule guesses where a prompt ends, and would only say the same.
        del by_rule["prompt-is-prefix"]
    outcome.evidence += chain.from_iterable(by_rule.values())
    if audit.too_long:
        outcome.evidence.append(_too_long(audit, audit.too_long))
    if audit.refused:
        outcome.evidence.append(_refused(audit, audit.refused))
    judge_left_out(
        audit.name, audit.rows, audit.refused.count if audit.refused else 0, audit.bad_lines, outcome
    )


def note_if_uncompared(target: Target, outcome: Outcome) -> None:
    if not target.under_test and not (target.against or target.base):
        outcome.notes.append(
            "no backend but the reference was chosen, so the IDs of your rows were compared with nothing"
        )


def judge_left_out(name: str, rows: int, refused: int, bad_lines: BadLines, outcome: Outcome) -> None:
    """`rows` is the number of rows that were read, the refused ones among them."""
    outcome.refused += refused
    if bad_lines.count:
        outcome.evidence.append(_bad_lines(name, bad_lines))
    total, compared = rows + bad_lines.count, rows - refused
    if 2 * compared < total:
        outcome.not_run = (
            f"only {compared:,} of the {total:,} rows of {name} could be compared, since the others "
            "were refused or unreadable. Mend them, or check the usable ones alone"
        )


def _covering(evidence: Evidence, rows: FlaggedRows) -> Evidence:
    return replace(evidence, fingerprints=Fingerprints(rows.count, rows.digest), places=rows.places)


def _too_long(audit: RowAudit, rows: FlaggedRows) -> Evidence:
    noun, tokens = "chat" if audit.kind == "chats" else "text", rows.details[0]
    summary = f"a {noun} takes {tokens} tokens, and the context is {audit.context}"
    fix = f"Raise --context, or split the {noun}. Nothing is truncated."
    diagnosis = Diagnosis(Cause.INPUT_HANDLING, summary, "length", key="too-long", fix=fix)
    values = {"tokens": tokens, "room": audit.context}
    found = metadata_evidence(
        diagnosis, Circumstances(Seen.DOES_NOT_FIT), values, "row-fits", origin=rows.places[0]
    )
    return _covering(found, rows)


def _refused(audit: RowAudit, rows: FlaggedRows) -> Evidence:
    summary = (
        f"{rows.count:,} of {audit.rows:,} refused: "
        f"the reference refuses rows of the data, first at {rows.places[0]}"
    )
    fix = "Reshape those inputs, or drop them."
    diagnosis = Diagnosis(Cause.INPUT_HANDLING, summary, "input", key="refused", fix=fix)
    errors = dict(zip(rows.places, rows.details, strict=False))
    return _covering(
        metadata_evidence(diagnosis, Circumstances(Seen.UNCHECKED_ROWS, True), errors, "rows-usable"), rows
    )


def _bad_lines(name: str, left_out: BadLines) -> Evidence:
    first = left_out.first[0]
    summary = (
        f"{left_out.count:,} unusable in {name}, and left unchecked. "
        f"The first is {first.place}: {first.problem}"
    )
    fix = "Mend or remove those lines."
    diagnosis = Diagnosis(Cause.INPUT_HANDLING, summary, "input", key=f"bad-lines:{name}", fix=fix)
    problems = {line.place: line.problem for line in left_out.first}
    found = metadata_evidence(diagnosis, Circumstances(Seen.UNCHECKED_ROWS), problems, "rows-usable")
    found = replace(found, quotes_no_data=True)
    return replace(found, fingerprints=Fingerprints(left_out.count, left_out.digest))
