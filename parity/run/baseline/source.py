"""Finds a run's baseline, and says what it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from parity.compare.changes.listing import TokenizerState, list_changes
from parity.compare.changes.settings import STOP_IDS, settings_of, settings_since
from parity.compare.inspected import inspect_model
from parity.explain import Evidence
from parity.memo import once
from parity.models.files import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG
from parity.report import Baseline
from parity.rules import INVARIANTS
from parity.run import audits
from parity.run.baseline.changes import state_of, tied
from parity.run.baseline.recorded_settings import recorded_settings, records_stop_ids
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot import states_since
from parity.run.baseline.snapshot_file import Snapshot, read_snapshot, write_snapshot
from parity.run.outcome import Outcome
from parity.run.session import Session

_IDLE_IN_AN_ADAPTER = ("own-pad", "roles-agree")
"""Trainers give an adapter's tokenizer a pad token, and vLLM never pads."""
_EOS_NOT_DECLARED = "stops:eos"


@once
def snapshot_of(session: Session) -> Snapshot | None:
    """Reads the target's snapshot, after recording it again if the run was asked to."""
    target = session.target
    if target.against is None:
        return None
    if session.updates_snapshot:
        recorded = record(session, target.pin or session.suites.names(), answers_only=bool(target.pin))
        write_snapshot(recorded, Path(target.against))
    session.files.watch.add_file(Path(target.against))
    return read_snapshot(Path(target.against))


@dataclass(frozen=True)
class _Audit:
    """The invariants that the baseline was held to, and the ways in which it broke them."""

    checked: Collection[str]
    broken: Collection[str]
    stop_ids: list[int]
    knew_stop_ids: bool = True
    """It is false for a snapshot of 0.1.0, whose `stops` rule read them in another way than vLLM."""


def _audit_of_baseline(session: Session) -> _Audit | None:
    if snapshot := snapshot_of(session):
        if snapshot.header.answers_only:
            return None
        described = snapshot.described
        stop_ids = recorded_settings(described, session.sides.inspected())[STOP_IDS]
        return _Audit(
            described.checked_invariants, described.broken_invariants, stop_ids, records_stop_ids(described)
        )
    base = session.files.base()
    if base is None:
        return None
    before = inspect_model(session.sides.load(session.sides.inspected().side.name, base, reference=True))
    return _Audit(INVARIANTS, audits.broken_rules(audits.audit_model(before, Outcome())), before.stops().ids)


def audit_against_baseline(session: Session, outcome: Outcome, only_new: bool) -> list[Evidence]:
    """Applies the invariants, and marks those that the baseline kept. `only_new` leaves out the others."""
    inspected, before = session.sides.inspected(), _audit_of_baseline(session)
    if before is None:
        return audits.audit_model(inspected, outcome)
    if inspected.model.is_tokenizer_alone:
        inspected = replace(inspected, assumed_stop_ids=before.stop_ids)
    is_adapter = session.files.release().served_base is not None and session.target.against is None
    stops_alike, judged = inspected.stops().ids == before.stop_ids, []
    for each in audits.audit_model(inspected, outcome):
        key = each.diagnosis.key
        if each.rule not in before.checked or key in before.broken:
            judged += [] if only_new else [each]
            continue
        change = replace(each.under(kept_by_baseline=True), is_change=True)
        if is_adapter and (each.rule in _IDLE_IN_AN_ADAPTER or key == _EOS_NOT_DECLARED):
            change = each
        elif each.rule == "stops":
            is_idle = stops_alike and (key == _EOS_NOT_DECLARED or not before.knew_stop_ids)
            change = each if is_idle else replace(change, subject=STOP_IDS)
        judged.append(change)
    old, new = states_of(session)
    return tied(judged, list_changes(old, new)) if old and any(each.is_change for each in judged) else judged


@once
def states_of(session: Session) -> tuple[TokenizerState | None, TokenizerState]:
    """Returns the baseline's tokenizer, if there is one, and the model's."""
    inspected, base = session.sides.inspected(), session.files.base()
    if snapshot := snapshot_of(session):
        return states_since(snapshot, session)
    if base is None:
        return None, state_of(inspected, settings_of(inspected))
    before = inspect_model(session.sides.load(inspected.side.name, base, reference=True))
    settings = settings_of(before)
    return state_of(before, settings), state_of(inspected, settings_since(settings, inspected))


def baseline_lacks_configs(session: Session) -> bool:
    if base := session.files.base():
        return base.is_tokenizer_alone
    snapshot = snapshot_of(session)
    # A snapshot does not list the configs of the model that its tokenizer is served with.
    if snapshot is None or snapshot.header.answers_only or session.files.model.host:
        return False
    return {CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG}.isdisjoint(snapshot.described.files)


def describe_baseline(session: Session) -> Baseline | None:
    if base := session.files.base():
        served = session.files.release().served_base is not None
        has_snapshot = session.target.against is not None and not session.updates_snapshot
        is_itself = not has_snapshot and base.folder.resolve() == session.files.model.folder.resolve()
        return Baseline("base-model", base.name, base.digests(), base.revision, served, is_itself)
    snapshot = snapshot_of(session)
    if snapshot is None:
        return None
    return Baseline(
        "snapshot",
        str(session.target.against),
        snapshot.described.files,
        snapshot.header.revision,
        is_itself=session.updates_snapshot,
        answers_only=snapshot.header.answers_only,
    )
