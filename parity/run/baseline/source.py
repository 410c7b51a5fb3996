"""Finds a run's baseline, and says what it is."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from msgspec import structs

from parity.compare.changes.listing import TokenizerState, list_changes
from parity.compare.changes.settings import STOP_IDS, settings_of, settings_of_both
from parity.compare.inspected import inspect_model
from parity.errors import InputError
from parity.explain import Evidence
from parity.memo import once
from parity.models.files import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG
from parity.models.snapshot_place import digest_of_snapshot_with, is_left_over, snapshot_with
from parity.report import Baseline
from parity.report.summary import FOUND_SNAPSHOT
from parity.rules import INVARIANTS, stops
from parity.run import audits
from parity.run.baseline.changes import state_of, tied
from parity.run.baseline.kept_rows import kept_for
from parity.run.baseline.origin import is_from_this_folder, other_shape
from parity.run.baseline.recorded_settings import recorded_settings, records_stop_ids
from parity.run.baseline.saving import update_snapshot
from parity.run.baseline.snapshot import as_exported, states_since
from parity.run.baseline.snapshot_file import Snapshot, read_snapshot
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.storage import read_bytes

_OF_PADDING = ("own-pad", "roles-agree")
"""Trainers give an adapter's tokenizer a pad token, and vLLM never pads."""
_KEPT_ROWS = "the trained rows were read with their text, which ParityCallback kept on this machine"
_NO_KEPT_ROWS = "the trained rows were judged without their text, which is on the machine that trained"


@once
def snapshot_of(session: Session) -> Snapshot | None:
    """Reads the run's snapshot, after recording it again if the run was asked to."""
    file = session.files.snapshot()
    if file is None:
        return None
    if session.updates_snapshot:
        update_snapshot(session, file.path)
    session.files.watch.add_file(file.path)
    snapshot = read_snapshot(file.path)
    if file.is_in_parent and (difference := other_shape(snapshot.header.origin, session.files.model)):
        raise InputError(
            f"{file.name}, in the parent of the model's folder, is the snapshot of another model: "
            f"{difference}. Name this model's snapshot with --against, or move one of the two."
        )
    if session.target.against is None and is_left_over(file.path, session.files.found()):
        raise InputError(
            f"{file.name} is from an earlier run than the weights beside it. Remove it, and the parent "
            "folder's is used. If it does belong to these weights, name it with --against."
        )
    return snapshot


def _is_from_itself(session: Session, snapshot: Snapshot) -> bool:
    return session.updates_snapshot or is_from_this_folder(snapshot.header.origin, session)


def notes_on_snapshot(session: Session) -> Iterator[str]:
    file, snapshot = session.files.snapshot(), snapshot_of(session)
    if file is None or snapshot is None:
        return
    if session.target.against is None:
        yield f"{FOUND_SNAPSHOT} {file.name}"
    elif (own := snapshot_with(session.files.found())) and read_bytes(own) != read_bytes(file.path):
        yield f"the model has a snapshot of its own, and {file.name} was compared in its place"
    if session.files.base() is not None:
        yield f"it was compared with both the base model and the snapshot {file.name}"
    if _is_from_itself(session, snapshot):
        yield f"{file.name} was recorded from this folder or a copy of it, so it shows nothing about training"
    if snapshot.header.kept_rows:
        yield _KEPT_ROWS if kept_for(snapshot) else _NO_KEPT_ROWS


@dataclass(frozen=True)
class _Audit:
    """The invariants that were checked on the baseline, and the ways in which it broke them."""

    checked: Collection[str]
    broken: Collection[str]
    stop_ids: list[int]
    knew_stop_ids: bool = True
    """It is false for a snapshot of 0.1.0, whose `stops` rule read them in another way than vLLM."""


def _audit_of_baseline(session: Session) -> _Audit | None:
    snapshot, is_served = snapshot_of(session), session.files.release().served_base is not None
    of_base = None if snapshot and is_served else _audit_of_base(session)
    if snapshot is None or snapshot.header.answers_only:
        return of_base
    described = snapshot.described
    stop_ids = recorded_settings(described, session.sides.inspected())[STOP_IDS]
    if is_served:  # The base model's stop IDs come with an adapter.
        stop_ids = states_since(snapshot, session)[0].settings[STOP_IDS]
    # What either baseline kept, the model must keep.
    broken = [key for key in described.broken_invariants if of_base is None or key in of_base.broken]
    return _Audit(described.checked_invariants, broken, stop_ids, records_stop_ids(described))


def _audit_of_base(session: Session) -> _Audit | None:
    base = session.files.base()
    if base is None:
        return None
    before = inspect_model(session.sides.of_base(base))
    return _Audit(INVARIANTS, audits.broken_rules(before), before.stops().ids)


def audit_against_baseline(session: Session, outcome: Outcome, only_new: bool) -> list[Evidence]:
    """Applies the invariants, and marks those that the baseline kept. `only_new` leaves out the others."""
    inspected, before = session.sides.inspected(), _audit_of_baseline(session)
    if before is None:
        return audits.audit_model(inspected, outcome)
    if inspected.model.is_tokenizer_alone:
        inspected = replace(inspected, assumed_stop_ids=before.stop_ids)
    is_adapter = session.files.release().served_base is not None and session.files.snapshot() is None
    stops_alike, judged = inspected.stops().ids == before.stop_ids, []
    is_of_base = not (is_adapter or inspected.model.is_tokenizer_alone or session.files.snapshot())
    for each in audits.audit_model(inspected, outcome):
        key = each.diagnosis.key
        is_idle = is_adapter and (each.rule in _OF_PADDING or key == stops.LACKS_EOS)
        if each.rule == "stops" and stops_alike:
            is_idle = is_idle or key == stops.LACKS_EOS or not before.knew_stop_ids
        if each.rule not in before.checked or key in before.broken:
            judged += [] if only_new else [each]
        elif is_idle or each.severity == "error":  # No waiver of a change may cover a fault by itself.
            judged.append(each)
        elif (
            is_of_base
            and each.rule == stops.RULE.name
            and stops.unlisted(key, inspected) not in before.stop_ids
        ):
            # The base model never stopped on that token, so this is no change to accept, but a fault.
            judged.append(each.under(kept_by_baseline=True))
        else:
            subject = STOP_IDS if each.rule == "stops" else each.subject
            judged.append(replace(each.under(kept_by_baseline=True), is_change=True, subject=subject))
    snapshot = snapshot_of(session)
    as_trained = snapshot.described.broken_invariants if snapshot else []

    def with_its_changes(each: Evidence) -> Evidence:
        # What training already had is a change from the base model, and none from the snapshot.
        old, new = (_states_since_base if each.diagnosis.key in as_trained else states_of)(session)
        if old is None:
            return each
        found = tied([each], changes := list_changes(old, new))
        if snapshot and each.rule in _OF_PADDING and each.diagnosis.key not in as_trained:
            found = as_exported(snapshot, inspected, changes, found)
        return found[0]

    return [with_its_changes(each) if each.is_change else each for each in judged]


@once
def states_of(session: Session) -> tuple[TokenizerState | None, TokenizerState]:
    """Returns the baseline's tokenizer, if there is one, and the model's."""
    snapshot = snapshot_of(session)
    return states_since(snapshot, session) if snapshot else _states_since_base(session)


@once
def _states_since_base(session: Session) -> tuple[TokenizerState | None, TokenizerState]:
    inspected, base = session.sides.inspected(), session.files.base()
    if base is None:
        return None, state_of(inspected, settings_of(inspected))
    before = inspect_model(session.sides.of_base(base))
    then, now = settings_of_both(before, inspected)
    return state_of(before, then), state_of(inspected, now)


def baseline_lacks_configs(session: Session) -> bool:
    if base := session.files.base():
        return base.is_tokenizer_alone
    snapshot = snapshot_of(session)
    # A snapshot does not list the configs of the model that its tokenizer is served with.
    if snapshot is None or snapshot.header.answers_only or session.files.model.host:
        return False
    return {CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG}.isdisjoint(snapshot.described.files)


def describe_baseline(session: Session) -> Baseline | None:
    release, base = session.files.release(), session.files.base()
    file, snapshot, described = session.files.snapshot(), snapshot_of(session), None
    if file and snapshot:
        header = snapshot.header
        described = Baseline(
            "snapshot",
            file.name,
            snapshot.described.files,
            header.revision,
            is_itself=_is_from_itself(session, snapshot),
            answers_only=header.answers_only,
            snapshot=file.name,
            origin=header.origin.kind if header.origin else None,
            snapshot_in_folder=digest_of_snapshot_with(session.files.found()),
        )
    if base is None:
        return described
    is_itself = base.folder.resolve() == release.model.folder.resolve()
    return structs.replace(
        described or Baseline("base-model", base.name, {}),
        kind="base-model",
        name=base.name,
        files=base.digests(),
        revision=base.revision,
        served=release.served_base is not None,
        is_itself=is_itself and (described is None or described.is_itself),
        answers_only=False,
    )
