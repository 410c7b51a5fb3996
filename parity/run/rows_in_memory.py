"""Audits a data set that `check` holds in memory, row by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from parity.cases import Answer, Chat, Encode
from parity.cases.completion import Completion
from parity.cases.suites.own_data import as_chat, prompt_of
from parity.data.texts import whole_text
from parity.explain import Evidence, violation_evidence
from parity.fingerprints import Fingerprints
from parity.rules import Rule
from parity.run.outcome import Outcome
from parity.run.rows import FlaggedRows, RowAudit
from parity.run.session import Session

_SHOWN_ROWS = 10


class _Row(NamedTuple):
    case: Encode | Chat | Completion
    place: str
    answer: Answer


def audit_rows(session: Session, name: str, outcome: Outcome) -> RowAudit:
    """`name` is that of one of the user's suites. The probes that are tried are counted in `outcome`."""
    inspected, dataset, kind = session.inspected(), session.dataset(name), session.target.own_suites[name][0]
    rows = _rows(session, name, add_special_tokens=False)
    distinct: dict[bytes, _Row] = {}
    for row in rows + ([] if kind == "table" else _completions(dataset.items, rows)):
        distinct.setdefault(msgspec.json.encode(row.case), row)

    def violations_of(rule: Rule) -> list[Evidence]:
        assert rule.rows is not None
        concerned = [row for row in distinct.values() if row.case.operation in rule.rows.operations]
        if answered := sum(not row.answer.is_refusal for row in concerned):
            outcome.operations["invariant"] += answered
        return violation_evidence(
            inspected, rule, [(row.case, row.place) for row in concerned], own_data=True
        )

    context = session.context_of(kind)
    # A text is measured as a completion's prompt, with its special tokens.
    measured = _rows(session, name, add_special_tokens=True) if kind == "texts" else rows
    too_long = None if kind == "table" else _too_long(measured, context)
    return RowAudit(
        dataset.name, kind, len(rows), dataset.bad_lines, _refused(rows), context, too_long, violations_of
    )


def _rows(session: Session, name: str, add_special_tokens: bool) -> list[_Row]:
    kind, dataset = session.target.own_suites[name][0], session.dataset(name)
    cases: list[Encode | Chat]
    place: Callable[[int], str]
    if kind == "table":
        layout = session.layout(name)
        cases, place = list(map(Encode, layout.records)), layout.place
    elif kind == "texts":
        cases, place = [Encode(whole_text(each), add_special_tokens) for each in dataset.items], dataset.place
    else:
        cases, place = list(map(as_chat, dataset.items)), dataset.place
    return list(map(_Row, cases, map(place, range(len(cases))), session.reference().answer(cases)))


def _completions(items: list[Any], rows: list[_Row]) -> list[_Row]:
    """Returns the rows that have a prompt and a completion again, as those two."""
    return [
        row._replace(case=Completion.between(served, row.case))
        for served, row in zip(map(prompt_of, items), rows, strict=True)
        if served is not None and not isinstance(row.case, Completion)
    ]


def _refused(rows: list[_Row]) -> FlaggedRows | None:
    refused = [row for row in rows if row.answer.is_refusal]
    if not refused:
        return None
    shown = {row.place: row.answer.error for row in refused[:_SHOWN_ROWS]}
    digest = Fingerprints.of_all(row.case for row in refused).total
    return FlaggedRows(len(refused), digest, list(shown), list(shown.values()))


def _too_long(rows: list[_Row], context: int) -> FlaggedRows | None:
    over = [row for row in rows if len(row.answer.ids or []) > context]
    if not over:
        return None
    places, tokens = [row.place for row in over[:_SHOWN_ROWS]], len(over[0].answer.ids or [])
    return FlaggedRows(len(over), Fingerprints.of_all(row.case for row in over).total, places, [tokens])
