"""Finds out why a log holds other IDs for a request than the reference gives it, and how often."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from parity.backends import BackendInfo, Recorded
from parity.cases import ApiChat, Chat
from parity.cases.contract import ARGUMENT, LATER_SYSTEM, SYSTEM
from parity.cases.example import Example
from parity.compare import Mismatch, Pair
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence
from parity.explain.causes.apis import explain_api
from parity.explain.causes.logs import another_vocabulary, explain_logged_ids
from parity.explain.causes.other_prompts import explain_by_prompt
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.example import example_of
from parity.fingerprints import Fingerprints
from parity.rules import Rule
from parity.run.comparing import comparison_with
from parity.run.rows.streaming import Rows
from parity.run.session import Session
from parity.severity import Circumstances, Seen
from parity.text import plural

_BY_CHANCE = 0.05
_MAY_BE_RARE = {"logged-like-training:system": SYSTEM, "logged-like-training:argument": ARGUMENT}
_MAY_BE_RARE |= {"logged-like-training:later-system": LATER_SYSTEM}
"""The findings about what only a few trained chats may have had, by the start of their keys."""


def logged_evidence(session: Session, rule: Rule, mismatch: Mismatch, place: str) -> Iterator[Evidence]:
    log = Recorded(BackendInfo("the log", ["encode", "chat", "ids"]), [(mismatch.case, mismatch.actual)])
    comparison = Comparison(Pair(session.sides.reference(), log), session.pool, session.target.load_options)
    example = example_of(comparison, mismatch, place)
    diagnoses = [explain_logged_ids(comparison, mismatch, session.files.model)]
    if not diagnoses[0].proof:
        shown_by = _as_a_backend_shows(session, mismatch)
        read = None if any(each.proof for each in shown_by) else _as_its_text_shows(comparison, mismatch)
        diagnoses = [read] if read else shown_by or [another_vocabulary(comparison, mismatch) or diagnoses[0]]
    facts, sides = Circumstances(Seen.MISMATCH, own_data=True), (comparison.reference, log)
    for diagnosis in map(comparison.named, _by_its_api(session, comparison, mismatch) or diagnoses):
        shown = partial(lambda *each: each, diagnosis, example)
        yield Evidence(diagnosis, facts, Fingerprints(), shown, sides, rule.name)


def with_share(rows: Rows, evidence: Evidence) -> Evidence:
    """Adds to a finding about logged requests how much of the traffic it concerns."""
    assert rows.settings is not None
    counts = rows.tally.of(rows.settings.reference).rows
    total = max(counts.compared + counts.uncompared, evidence.count)
    share = evidence.count / total
    how_many = (
        f". That is {evidence.count:,} of the {plural(total, 'request')} in {rows.name} ({100 * share:.3g}%)"
    )
    trait = next(
        (each for start, each in _MAY_BE_RARE.items() if evidence.diagnosis.key.startswith(start)), ""
    )
    sampled = rows.training.contract.shown.get(trait, 0) if rows.training.is_sample else 0
    # A sample could well have missed what training had as seldom as the traffic has it.
    if sampled and (1 - share) ** sampled > _BY_CHANCE:
        how_many += f", which a sample of {plural(sampled, 'trained chat')} could have missed"
        evidence = replace(
            evidence, circumstances=replace(evidence.circumstances, seen=Seen.DOUBTFUL_TRAINED_ROW)
        )

    def example() -> tuple[Diagnosis, Example]:
        diagnosis, found = evidence.example()
        return replace(diagnosis, summary=diagnosis.summary + how_many), found

    return replace(
        evidence, example=example, training=rows.training.contract if rows.training.sources else None
    )


def _as_its_text_shows(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    if not isinstance(mismatch.case, Chat) or mismatch.expected.ids is None:
        return None
    return explain_by_prompt(comparison.reference, mismatch.case, mismatch.actual.ids or [])


def _as_a_backend_shows(session: Session, mismatch: Mismatch) -> list[Diagnosis]:
    """A log cannot be asked again. A backend that gives the logged IDs can, and so proves their cause."""
    for name in session.target.under_test:
        with suppress(NotRunError):
            side = session.sides.load(name)
            if side.can(mismatch.case) and side.ask(mismatch.case).ids == mismatch.actual.ids:
                comparison = comparison_with(session, side)
                return list(map(comparison.named, diagnose(comparison, mismatch)))
    return []


def _by_its_api(session: Session, comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    """Returns the proven causes for a request of the Responses API or the Messages API."""
    if not isinstance(mismatch.case, ApiChat):
        return []
    found = _as_a_backend_shows(session, mismatch) or explain_api(comparison, mismatch, lambda _: [])
    return found if any(each.proof for each in found) else []
