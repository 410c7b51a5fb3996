"""Has the rules judge rows, and enters their verdicts in a tally."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from parity.compare.inspected import InspectedModel
from parity.compare.pair import kind_of_difference
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.engine.tally import BY_KEY, Ledger, Sample
from parity.inputs.kind import DataKind
from parity.rules import RULES
from parity.rules.rule import Rule
from parity.severity import Circumstances, severity_of

_NO_RULE = NotCompared("no rule could work out what it must be")
_SAYS_THE_SAME = {"prompt-is-prefix": "completion-boundary"}
"""The first rule guesses where a prompt ends, so it is silent on a row that the second has a finding for."""


class Judged(NamedTuple):
    rule: Rule | None
    input: Any
    verdict: Verdict


def rules_for(inspected: InspectedModel, rows: bytes) -> list[Rule]:
    """Returns the rules that might find something in these rows, which are given as JSON."""
    concerned = (rule for rule in RULES.values() if inspected.use.kind in rule.kinds)
    return [rule for rule in concerned if rule.takes and rule.may_concern(inspected, rows)]


def judge(
    inspected: InspectedModel, rules: Sequence[Rule], rows: Sequence[Sequence[object]], needs_proof: bool
) -> list[list[Judged]]:
    """Returns the verdicts on each row's inputs. With `needs_proof`, silence does not count as agreement."""
    asked = (
        case
        for inputs in rows
        for each in inputs
        for rule in rules
        if isinstance(each, rule.takes)
        for case in rule.asks(inspected, each)
    )
    inspected.side.answer(list(filter(inspected.side.can, asked)))
    return [_judge_row(inspected, rules, inputs, needs_proof) for inputs in rows]


def _judge_row(
    inspected: InspectedModel, rules: Sequence[Rule], inputs: Sequence[object], needs_proof: bool
) -> list[Judged]:
    found = [Judged(None, None, _NO_RULE)] if needs_proof and not inputs else []
    for each in inputs:
        if isinstance(each, NotCompared):
            found.append(Judged(None, None, each))
            continue
        own = [
            Judged(rule, each, verdict)
            for rule in rules
            if isinstance(each, rule.takes)
            for verdict in rule.judge(inspected, each)
        ]
        if needs_proof and not any(isinstance(verdict, Agreed | NotCompared) for _, _, verdict in own):
            own.append(Judged(None, each, _NO_RULE))
        found += own
    # A row that a rule has compared is an input, even if a part of it proves nothing alone.
    agreed = {rule.name for rule, _, verdict in found if rule and isinstance(verdict, Agreed)}
    found = [each for each in found if not (each.rule and each.rule.name in agreed and _is_apart(each))]
    broken = {rule.name for rule, _, verdict in found if rule and isinstance(verdict, Violation)}
    return [each for each in found if not (each.rule and _SAYS_THE_SAME.get(each.rule.name) in broken)]


def _is_apart(judged: Judged) -> bool:
    return isinstance(judged.verdict, NotCompared) and judged.verdict.apart


def verdicts_on(inspected: InspectedModel, kind: DataKind, rows: Sequence[Any]) -> list[list[Verdict]]:
    """Judges a few rows that are held in memory."""
    inputs = [each.inputs for each in kind.parts(inspected, rows, range(len(rows)))]
    judged = judge(inspected, list(RULES.values()), inputs, kind.holds_ids)
    return [[each.verdict for each in row] for row in judged]


def is_error(rule: Rule, violation: Violation) -> bool:
    return severity_of(Circumstances(violation.seen or rule.seen, own_data=True)) == "error"


def enter(ledger: Ledger, row: int, verdicts: Iterable[Judged]) -> None:
    """A row is counted once for each way in which it breaks a rule, however many of its parts do."""
    alike: dict[tuple[str, str], list[tuple[Any, Violation]]] = {}
    for rule, given, verdict in verdicts:
        if isinstance(verdict, NotCompared):
            ledger.leave_out(row, verdict)
        elif rule and isinstance(verdict, Violation):
            kind = (
                kind_of_difference(*verdict.sides.values()) if verdict.is_mismatch else BY_KEY + verdict.key
            )
            alike.setdefault((rule.name, kind), []).append((verdict.case or given, verdict))
            if is_error(rule, verdict):
                ledger.differed.add(row)
                if verdict.turn is not None:
                    where = ledger.batch.place(row), verdict.turn, verdict.position or 0
                    ledger.tally.breaks.append((*where, (verdict.cause or rule.cause).value, verdict.key))
    for (name, kind), broken in alike.items():
        (case, violation), place = broken[0], ledger.batch.place(row)
        if violation.turn is not None:
            place += f", turn {violation.turn}, position {violation.position or 0}"
        ledger.tally.note(name, kind, row, place, Sample(case, violation), list(starmap(_difference, broken)))


def _difference(case: object, violation: Violation) -> object:
    return (
        case,
        [each.without_wording() for each in violation.sides.values()],
        list(violation.values.values()),
    )
