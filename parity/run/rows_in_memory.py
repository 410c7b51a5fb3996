"""Audits a data set that `check` holds in memory, row by row."""

from parity.cases import Case, Chat, Encode, case_key
from parity.compare.invariants import Rule
from parity.explain import Evidence
from parity.explain.evidence import digest_of_all
from parity.run.audits import judge_probes
from parity.run.outcome import Outcome
from parity.run.rows import FlaggedRows, RowAudit
from parity.run.session import Session

_SHOWN_ROWS = 10


def audit_rows(session: Session, name: str, outcome: Outcome) -> RowAudit:
    """`name` is that of one of the user's suites. The probes that are tried are counted in `outcome`."""
    suite, inspected, dataset = session.suite(name), session.inspected(), session.dataset(name)
    kind = session.target.own_suites[name][0]
    placed = [(case, place) for case in suite.cases if (place := suite.origins.get(case_key(case)))]
    # A text is encoded twice: bare for the rules, and as a completion's prompt for its length.
    rows = [(case, place) for case, place in placed if not _is_prompt(case)]
    measured = [(case, place) for case, place in placed if _is_prompt(case) or isinstance(case, Chat)]

    def violations_of(rule: Rule) -> list[Evidence]:
        assert rule.rows is not None
        concerned = [(case, place) for case, place in rows if case.operation in rule.rows.operations]
        return judge_probes(outcome, inspected, rule, concerned, own_data=True)

    answers = inspected.side.answer([case for case, _ in rows])
    errors = {place: answer.error for (_, place), answer in zip(rows, answers, strict=True) if answer.error}
    shown = dict(list(errors.items())[:_SHOWN_ROWS])
    refused = FlaggedRows(len(errors), digest_of_all([shown]), list(shown), list(shown.values()))
    context = session.context_of(kind)
    return RowAudit(
        dataset.name,
        kind,
        len(rows),
        dataset.bad_lines,
        refused if errors else None,
        context,
        _too_long(session, measured, context),
        violations_of,
    )


def _is_prompt(case: Case) -> bool:
    return isinstance(case, Encode) and case.add_special_tokens


def _too_long(session: Session, rows: list[tuple[Case, str]], context: int) -> FlaggedRows | None:
    answers = session.inspected().side.answer([case for case, _ in rows])
    lengths = [(*row, len(answer.ids or [])) for row, answer in zip(rows, answers, strict=True)]
    over = [(case, place, length) for case, place, length in lengths if length > context]
    if not over:
        return None
    cases, places, tokens = zip(*over, strict=True)
    return FlaggedRows(len(over), digest_of_all(cases), list(places[:_SHOWN_ROWS]), list(tokens[:1]))
