"""One model's part of a run: its plan, the outcome of each cell, and the findings that those give."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from parity.backends import FatalCaseError, RefusedError
from parity.backends.ggufs import about_unchecked_ggufs, checked_ggufs
from parity.backends.kept import adds_no_text, asking_probes
from parity.backends.serve_args import CONTEXT
from parity.cases.suites import BUILT_IN
from parity.compare import Mismatch
from parity.errors import InputError, ModelUnavailableError, NotRunError, ParityError
from parity.explain import Evidence, mismatch_evidence
from parity.gate import Policy
from parity.memo import once
from parity.models.profiles import PROFILES
from parity.records import MODES
from parity.report.finding import Finding
from parity.run.assemble import ModelResult
from parity.run.baseline.changes import vanished_evidence
from parity.run.baseline.source import snapshot_of
from parity.run.comparing import comparison_with
from parity.run.disclosure import disclosed
from parity.run.findings import MergedEvidence, merge_evidence
from parity.run.outcome import Outcome
from parity.run.plan import CellKey, PlannedCell, Planner
from parity.run.repro_file import make_repro, repro_name, write_repro
from parity.run.session import Session

_ROOM_FOR_OUR_CHATS = 512


class ModelRun:
    def __init__(self, name: str, session: Session, planner: Planner, policy: Policy) -> None:
        self.name, self.session, self.policy = name, session, policy
        self._planner = planner

    @once
    def plan(self) -> dict[CellKey, PlannedCell]:
        return {cell.key: cell for cell in self._planner(self.session)}

    def caching(self, cell: PlannedCell | None = None) -> AbstractContextManager[None]:
        """Lets the answers of a block be cached, unless users' text may be among its questions."""
        if self.session.pool.cache is None:
            return nullcontext()
        # One side's answer becomes a question to another, as when a server's IDs are decoded.
        target = self.session.target
        if not all(
            map(self._adds_no_text, [target.reference, *([cell.backend] if cell else target.backends)])
        ):
            return asking_probes(False)
        # The suite of a training run is made of its columns' names and values.
        is_built_in = bool(cell and cell.asks_only_probes and cell.suite in BUILT_IN)
        if (not is_built_in or (cell and cell.suite in MODES)) and self._has_own_profile():
            return asking_probes(False)
        return asking_probes(is_built_in or self._has_no_text())

    @once
    def _adds_no_text(self, backend: str) -> bool:
        with suppress(ParityError):  # Its cells meet the same error, and report it.
            return adds_no_text(
                backend, self.session.sides.serve_flags(), self.session.target.template_kwargs
            )
        return False

    @once
    def _has_own_profile(self) -> bool:
        """The prompts of our tables are then in the user's words."""
        if chosen := self.session.target.profile:
            return chosen not in PROFILES
        with suppress(ParityError):  # Its cells meet the same error, and report it.
            return self.session.files.release().profile not in (None, *PROFILES.values())
        return True

    @once
    def _has_no_text(self) -> bool:
        session = self.session
        try:
            if session.target.own_suites or session.updates_snapshot or session.files.release().run:
                return False
            snapshot = snapshot_of(session)
        except ParityError:  # Its cells meet the same error, and report it.
            return False
        return snapshot is None or not snapshot.may_bring_text

    @once
    def outcome(self, key: CellKey) -> Outcome:
        """Runs a cell of the plan, the first time that it is asked for."""
        with self.caching(self.plan()[key]):
            outcome = run_cell(self.plan()[key], self.session)
        outcome.evidence += vanished_evidence(self.policy.waivers, self.session.target.model, outcome)
        evidence = [each for each in outcome.evidence if each.is_undecided]
        undecided = merge_evidence({key: Outcome(evidence=evidence)})
        unaccepted = [each for each in undecided if not self.policy.waiver_in_force([each.id])]
        if unaccepted and not outcome.not_run:
            changes = ". ".join(f"{each.shown.diagnosis.summary} ({each.id})" for each in unaccepted)
            outcome.not_run = f"{changes}. Review that change, and then undo it or accept it"
        return outcome

    def finding(self, merged: MergedEvidence) -> Finding:
        has_data = bool(self.session.target.own_suites)
        return disclosed(merged.finding(self.name, self.policy), merged, has_data)

    def blocking_findings(self, key: CellKey) -> list[Finding]:
        """Returns the findings that fail one cell."""
        evidence, promotes = self.outcome(key).evidence, self.policy.promotes
        if all(each.under(promoted=promotes(each.diagnosis.cause)).severity != "error" for each in evidence):
            return []
        # A waiver names a finding over all cells, so it needs them all.
        outcomes = {each: self.outcome(each) for each in (self.plan() if self.policy.waivers else [key])}
        in_cell = [each for each in merge_evidence(outcomes) if key in dict(each.members)]
        return [finding for finding in map(self.finding, in_cell) if finding.blocks]

    def result(self, outcomes: Mapping[CellKey, Outcome], repro_folder: Path | None) -> ModelResult:
        """Does the last work that needs a backend or a file: it shrinks examples and saves repro files."""
        watch, findings, notes = self.session.files.watch, [], []
        for merged in merge_evidence({} if watch.change() else outcomes):
            finding = self.finding(merged)
            try:
                finding = self._with_repro(finding, merged, repro_folder)
            except InputError as error:  # The result matters more than the way to replay it.
                notes, repro_folder = [f"no repro file was saved: {error}"], None
            findings.append((finding, merged))
        if change := watch.change(hash_again=True):
            outcomes, findings = {key: Outcome(not_run=change) for key in outcomes}, []
        release = None
        with suppress(InputError):  # Each cell has already said why.
            release = self.session.files.release()
        target, flags = self.session.target, self.session.sides.serve_flags()
        ggufs: dict[str, str] = {}
        if release and release.found:
            answered = (info for each in outcomes.values() for info in each.backends.values())
            ggufs = checked_ggufs(release.found, answered)
            notes += filter(None, [about_unchecked_ggufs(release.found, ggufs)])
        sglang = self.session.sides.sglang_flags()
        return ModelResult(
            self.name, target, self.policy, release, outcomes, findings, notes, flags, ggufs, sglang
        )

    def _with_repro(self, finding: Finding, merged: MergedEvidence, folder: Path | None) -> Finding:
        if folder is None or finding.witness.redacted or not merged.shown.sides:
            return finding
        path = folder / f"{repro_name(finding)}.json"
        finding = replace(finding, repro=str(path))
        write_repro(make_repro(finding, merged.shown, self.session), path)
        return finding


def run_cell(cell: PlannedCell, session: Session) -> Outcome:
    """A backend that crashes, or cannot be asked, gives an outcome that did not run."""
    outcome = Outcome()
    try:
        try:
            cell.run(session, outcome)
        except FatalCaseError as fatal:
            outcome.not_run = str(fatal)
            outcome.evidence += _crash_evidence(session, fatal, own_data=cell.suite not in BUILT_IN)
        except (NotRunError, RefusedError, ModelUnavailableError) as error:
            outcome.not_run, outcome.model_missing = str(error), isinstance(error, ModelUnavailableError)
    except InputError:
        if not session.files.watch.change():  # A file that is half written is no fault of the input.
            raise
    if change := session.files.watch.change():
        return Outcome(not_run=change)
    if outcome.refused and not (outcome.operations.total() or outcome.not_run or outcome.not_applicable):
        outcome.not_run = f"every case was refused, so nothing was compared{_short_context(cell, session)}"
    if outcome.was_answered:
        for name in {session.target.reference, cell.backend} - outcome.backends.keys():
            with suppress(ParityError):
                outcome.backends[name] = session.sides.chosen(name).info
    return outcome


def _short_context(cell: PlannedCell, session: Session) -> str:
    with suppress(ParityError):
        if session.sides.traits(cell.backend).takes_serve_args:
            context = session.sides.chosen(cell.backend).info.context
            if context and context < _ROOM_FOR_OUR_CHATS:
                return f". The context is only {context} tokens: raise {CONTEXT}"
    return ""


def _crash_evidence(session: Session, fatal: FatalCaseError, own_data: bool) -> list[Evidence]:
    try:
        comparison = comparison_with(session, fatal.side)
        if fatal.side is comparison.reference:
            return []
        expected = comparison.pair.expected(fatal.case)
    except NotRunError:
        return []
    return mismatch_evidence(comparison, [Mismatch(fatal.case, expected, fatal.answer)], own_data)
