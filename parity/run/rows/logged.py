"""Finds out why a log holds other IDs for a request than the reference gives it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from parity.backends import BackendInfo, Recorded
from parity.cases import ApiChat
from parity.compare import Mismatch, Pair
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence
from parity.explain.causes.apis import explain_api
from parity.explain.causes.logs import another_vocabulary, explain_logged_ids
from parity.explain.diagnose import diagnose
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import witness_of
from parity.fingerprints import Fingerprints
from parity.rules import Rule
from parity.run.comparing import comparison_with
from parity.run.session import Session
from parity.severity import Circumstances, Seen


def logged_evidence(session: Session, rule: Rule, mismatch: Mismatch, place: str) -> Iterator[Evidence]:
    log = Recorded(BackendInfo("the log", ["encode", "chat", "ids"]), [(mismatch.case, mismatch.actual)])
    comparison = Comparison(Pair(session.sides.reference(), log), session.pool, session.target.load_options)
    witness = witness_of(comparison, mismatch, place)
    diagnoses = [explain_logged_ids(comparison, mismatch, session.files.model)]
    if not diagnoses[0].proof:
        foreign = another_vocabulary(comparison, mismatch)
        diagnoses = _as_a_backend_shows(session, mismatch) or [foreign or diagnoses[0]]
    facts, sides = Circumstances(Seen.MISMATCH, own_data=True), (comparison.reference, log)
    for diagnosis in map(comparison.named, _by_its_api(session, comparison, mismatch) or diagnoses):
        shown = partial(lambda *each: each, diagnosis, witness)
        yield Evidence(diagnosis, facts, Fingerprints(), shown, sides, rule.name)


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
