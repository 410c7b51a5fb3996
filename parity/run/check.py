"""The plans of `parity check` and `parity diff`, and the cells that they are made of."""

from contextlib import suppress
from dataclasses import dataclass, replace

from parity.backends import Loaded, traits_of
from parity.backends.revisions import unserved_revision
from parity.backends.served_kind import ONLY_TEXT, pools_images
from parity.cases import Chat
from parity.cases.suites import BASELINE, BUILT_IN, INVARIANTS, POOLING_SUITE, TURNS, Suite, needs_saved_copy
from parity.cases.suites.apis import APIS
from parity.compare import Pair
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.settings import STOP_IDS
from parity.compare.unasked import is_meant_for
from parity.errors import InputError, NotRunError
from parity.memo import once
from parity.models.pipeline import as_written
from parity.models.release import refuse_the_parent_of_adapters
from parity.models.weights import unloadable_adapter
from parity.run import audits, servers
from parity.run.adapters import ADAPTER, AdapterCell
from parity.run.apis import probe_apis
from parity.run.baseline import source
from parity.run.baseline.base_model import compare_with_base
from parity.run.baseline.snapshot import cases_to_replay, compare_with_snapshot
from parity.run.baseline.structure import fingerprint
from parity.run.baseline.written_files import load_readers, unchosen_reader
from parity.run.comparing import HELLO, compare_suite, comparison_with
from parity.run.contract import contract_in
from parity.run.deployment import CONTRACT, ContractCell, has_contract
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.pooling import TASK, TaskCell, other_task
from parity.run.pooling_cell import PoolingCell
from parity.run.rows.cells import RowsCell, own_rows
from parity.run.rows.recorded import recorded_rows, recorded_suites
from parity.run.served_files import checked_flags
from parity.run.session import Session
from parity.run.training import rows_with_training
from parity.run.turns import simulate_probes

_ALONE = "there are no configs and no weights here, so the model's stop IDs were not compared"
_BASELINE_ALONE = "the baseline has no configs, so its EOS was taken for its only stop ID"
_NO_ROWS = (
    "ParityCallback could read no rows from this trainer's batches, so no trained row was compared. Give the "
    "rows with --trained. To check only the tokenizer, replace the snapshot with that of `parity record`"
)
_NO_TEMPLATE_FOR_IMAGES = (
    "the model has no chat template, so no image was compared. Save one that writes the image's token. "
    "If no images are served, pass --serve-args=--language-model-only"
)


def plan_check(session: Session) -> list[PlannedCell]:
    target, plan = session.target, list[PlannedCell]()
    everyone = [target.reference, *target.under_test]
    for suite in session.suites.names():
        has_reference_cell = suite not in BUILT_IN or BUILT_IN[suite].audits_reference
        for backend in everyone if has_reference_cell else target.under_test:
            if suite in target.own_suites:
                plan.append(RowsCell(suite, backend, rows_with_training))
            elif suite == TURNS:
                plan.append(TurnsCell(suite, backend))
            elif suite == POOLING_SUITE:
                plan.append(PoolingCell(suite, backend))
            elif suite == APIS:
                plan.append(ApisCell(suite, backend))
            elif traits_of(backend).reads_saved_copy or not needs_saved_copy(suite):
                plan.append(SuiteCell(suite, backend))
    if target.suites is None or INVARIANTS in target.suites:
        plan.append(InvariantsCell(INVARIANTS, target.reference))
    if target.against or (session.files.is_available() and session.files.snapshot()):
        plan += [BaselineCell(BASELINE, backend) for backend in everyone]
        plan += [
            RowsCell(each, backend, recorded_rows) for each in _recorded(session) for backend in everyone
        ]
        if _saw_no_rows(session):
            plan.append(_ImpossibleCell("trained", target.reference, _NO_ROWS))
    elif target.base or (session.files.is_available() and session.files.release().names_a_baseline):
        plan.append(BaselineCell(BASELINE, target.reference))
    if session.files.is_available() and (release := session.files.release()).adapter and not release.run:
        asked = [each for each in everyone if traits_of(each).takes_flags]
        if not asked and unloadable_adapter(release.adapter):  # The files alone show that.
            asked = [target.reference]
        plan += [AdapterCell(ADAPTER, each) for each in asked]
    if other := session.files.is_available() and _unserved_revision(session):
        plan.append(_ImpossibleCell("revision", target.reference, other))
    if (servers := [each for each in everyone if traits_of(each).has_request_layer]) and has_contract(
        session
    ):
        plan += [ContractCell(CONTRACT, each) for each in servers]
    if other_task(session):
        plan.append(TaskCell(TASK, target.reference))
    return plan + _what_cannot_run(session, plan)


def _recorded(session: Session) -> list[str]:
    try:
        return recorded_suites(session)
    except InputError:
        return []  # The baseline's own cell meets the same error, and reports it.


def _unserved_revision(session: Session) -> str | None:
    flags, base = checked_flags(session.target), session.files.release().served_base
    of_base = unserved_revision(base, flags) if base and flags.adapters() else None
    return unserved_revision(session.files.found(), flags) or of_base


def _saw_no_rows(session: Session) -> bool:
    with suppress(InputError):  # The baseline's own cell meets the same error, and reports it.
        snapshot = None if session.updates_snapshot else source.snapshot_of(session)
        origin = snapshot.header.origin if snapshot else None
        return bool(origin and origin.kind == "callback") and not has_contract(session)
    return False


def _what_cannot_run(session: Session, plan: list[PlannedCell]) -> list[PlannedCell]:
    """Returns a cell for each suite that was asked for and has no cell, so that the report shows it."""
    target, planned = session.target, {cell.suite for cell in plan}
    no_backend = "no backend but the reference was chosen, so there is nothing to compare. Name one"
    reasons = {suite: no_backend for suite in target.suites or () if suite not in planned}
    if BASELINE in reasons:
        reasons[BASELINE] = "there is no baseline. Give a snapshot (against) or a base model (base)"
    if target.suites is None and BASELINE not in planned:
        reasons = {suite: no_backend for suite in session.suites.names() if suite not in planned}
    if not plan and not reasons:
        reasons["suites"] = "no suite, no data and no baseline was chosen"
    return [_ImpossibleCell(suite, target.reference, reason) for suite, reason in reasons.items()]


def plan_diff(session: Session) -> list[PlannedCell]:
    reference = session.target.reference
    return [InvariantsCell(INVARIANTS, reference, only_changes=True), DiffCell(BASELINE, reference)]


def read_own_data(session: Session) -> None:
    """Opens the user's files now, so that a mistyped column is not found only after vLLM has started."""
    for suite in session.target.own_suites:
        own_rows(session, suite)


def read_inputs(session: Session) -> None:
    """Raises whatever is wrong with the user's input, before any backend has been started."""
    release = session.files.release()
    if session.target.serve_flags().adapters():
        refuse_the_parent_of_adapters(release)
    session.files.base()
    read_own_data(session)
    source.snapshot_of(session)


@dataclass(frozen=True)
class _ImpossibleCell(PlannedCell):
    reason: str

    def run(self, session: Session, outcome: Outcome) -> None:
        outcome.not_run = self.reason


@dataclass(frozen=True)
class _CheckCell(PlannedCell):
    def run(self, session: Session, outcome: Outcome) -> None:
        is_reference = self.backend == session.target.reference
        session.files.release()
        side = session.sides.reference() if is_reference else session.sides.load(self.backend)
        inspected = session.sides.inspected()
        if session.sides.reference().refusal is None:
            self.run_on(side, session, outcome)
        elif is_reference:
            compare_suite(session.comparison(inspected.side, side), Suite([HELLO]), outcome)
        else:
            raise NotRunError(f"the reference, {session.target.reference}, cannot load the model")

    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        raise NotImplementedError


@once
def _ask_reference(session: Session, suite: str) -> None:
    reference = session.sides.reference()
    asked = (each for case in session.suites.build(suite).cases for each in case.questions())
    reference.answer(list(filter(reference.can, asked)))


@dataclass(frozen=True)
class SuiteCell(_CheckCell):
    """Compares a backend with the reference on a suite's cases. The reference itself is audited."""

    asks_only_probes = True

    def work_ahead(self, session: Session) -> None:
        if self.backend != session.sides.reference().name and not session.sides.traits(self.backend).remote:
            _ask_reference(session, self.suite)

    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        suite, is_reference = session.suites.build(self.suite), side is session.sides.reference()
        outcome.profile, outcome.coverage = suite.profile.name if suite.profile else None, suite.coverage
        comparison = comparison_with(session, side)
        if needs_saved_copy(self.suite) and side.refusal is None:
            if side.traits.reads_saved_copy:  # A plug-in's traits are known only once it has loaded.
                saved = session.sides.load(side.name, session.sides.saved_copy(), reference=is_reference)
                pair = Pair(comparison.reference, saved)
                compare_suite(replace(comparison, pair=pair, before_saving=comparison), suite, outcome)
        elif not is_reference:
            compare_suite(comparison, suite, outcome)
            if side.refusal is None:
                servers.compare_server(session, side, self.suite, outcome)
        if suite.layout is not None and not outcome.errors and not side.traits.gives_only_counts:
            route_was_chosen = session.target.route is not None
            audits.audit_table(session.sides.inspected(), side, suite, outcome, route_was_chosen)
        if not outcome.was_answered:
            reason = suite.note or f"{side.name} has none of this suite's operations"
            is_named = self.suite in (session.target.suites or ())
            is_for_it = any(isinstance(case, Chat) and is_meant_for(side, case) for case in suite.cases)
            if is_named and is_for_it and not (is_reference or needs_saved_copy(self.suite)):
                raise NotRunError(reason)
            if self.suite == "images" and session.files.kind() == "vision" and suite.note:
                raise NotRunError(_NO_TEMPLATE_FOR_IMAGES)
            if self.suite == "images" and pools_images(session.files.model, session.target.serve_flags()):
                raise NotRunError(f"{ONLY_TEXT}. The suite `images` is for models that generate")
            outcome.not_applicable = reason


@dataclass(frozen=True)
class TurnsCell(_CheckCell):
    """Simulates conversations on one backend, and compares each prompt with the one before it."""

    asks_only_probes = True

    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        if side.refusal is None:
            simulate_probes(session, side, outcome, lambda: contract_in(session))
        else:
            compare_suite(comparison_with(session, side), Suite([]), outcome)


@dataclass(frozen=True)
class ApisCell(_CheckCell):
    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        probe_apis(session, side, outcome)


@dataclass(frozen=True)
class InvariantsCell(_CheckCell):
    """Checks the rules that a model must follow even where all backends agree."""

    only_changes: bool = False
    """Only the rules that the baseline kept and this model breaks are reported."""

    def read_ahead(self, session: Session) -> None:
        as_written(session.files.model)

    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        evidence = source.audit_against_baseline(session, outcome, self.only_changes)
        traits = map(session.sides.traits, (session.target.reference, *session.target.backends))
        if not self.only_changes and not any(each.reads_file_as_written for each in traits):
            evidence = unchosen_reader(session, outcome) + evidence
        outcome.evidence += evidence


@dataclass(frozen=True)
class BaselineCell(_CheckCell):
    """Compares the reference with the baseline. Other backends answer the cases that a snapshot recorded."""

    def work_ahead(self, session: Session) -> None:
        if base := session.files.base():
            old, new = as_written(base), as_written(session.files.model)
            if old and new and "merges" in old.differing_parts(new):
                why_harmless("merges", old, new)  # It keeps its comparison of the two lists.
            load_readers(session, base)

    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        self._compare_tokenizer(side, session, outcome)
        if not (outcome.was_answered or outcome.refused or outcome.not_run):
            outcome.not_applicable = f"the snapshot holds no case that {side.name} answers"

    def _compare_tokenizer(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        snapshot, base = source.snapshot_of(session), session.files.base()
        outcome.baseline = source.describe_baseline(session)
        if side is not session.sides.reference():
            assert snapshot is not None
            for own_data in (False, True):
                recorded = Suite(cases_to_replay(session, snapshot, own_data), own_data)
                compare_suite(comparison_with(session, side), recorded, outcome)
            return
        if snapshot is not None:
            compare_with_snapshot(session, snapshot, outcome)
        for other in filter(None, (base, session.files.release().beside)):
            compare_with_base(session, other, outcome)
        if outcome.baseline and session.files.model.is_tokenizer_alone:
            outcome.notes.append(_ALONE)
        elif source.baseline_lacks_configs(session):
            outcome.notes.append(_BASELINE_ALONE)
        outcome.notes += source.notes_on_snapshot(session)
        if session.sides.inspected().source_of_stop_ids is not None:
            # A replay reads the model's own files, so it could not show this change.
            outcome.evidence = [
                replace(each, sides=()) if each.subject.endswith(STOP_IDS) else each
                for each in outcome.evidence
            ]
        # Only a few cases of a change are kept, so an ID that is made of cases must also follow the rest.
        state = fingerprint(session.sides.inspected())
        outcome.evidence = [each.covering(state) for each in outcome.evidence]


@dataclass(frozen=True)
class DiffCell(BaselineCell):
    def run_on(self, side: Loaded, session: Session, outcome: Outcome) -> None:
        super().run_on(side, session, outcome)
        if missing := session.files.release().unfound_base:
            raise NotRunError(
                f"{session.target.model} has no tokenizer of its own, and the base model that it names, "
                f"{missing}, cannot be had. So {session.target.base} was only compared with itself"
            )
