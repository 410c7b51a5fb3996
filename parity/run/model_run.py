"""One model's part of a run: its plan, the outcome of each cell, and the findings that those give."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from parity.backends.ggufs import about_unchecked_ggufs, checked_ggufs
from parity.cases.suites import BUILT_IN
from parity.errors import InputError, ParityError
from parity.gate import Policy
from parity.memo import once
from parity.report.finding import Finding
from parity.run.assemble import ModelResult
from parity.run.baseline.accepted import vanished_evidence
from parity.run.comparing import noting_what_stops
from parity.run.disclosure import disclosed
from parity.run.findings import MergedEvidence, merge_evidence
from parity.run.outcome import Outcome
from parity.run.plan import CellKey, PlannedCell, Planner
from parity.run.repro_file import make_repro, repro_name, write_repro
from parity.run.session import Session


class ModelRun:
    def __init__(self, name: str, session: Session, planner: Planner, policy: Policy) -> None:
        self.name, self.session, self.policy = name, session, policy
        self._planner = planner

    @once
    def plan(self) -> dict[CellKey, PlannedCell]:
        return {cell.key: cell for cell in self._planner(self.session)}

    @once
    def outcome(self, key: CellKey) -> Outcome:
        """Runs a cell of the plan, the first time that it is asked for."""
        outcome = run_cell(self.plan()[key], self.session)
        outcome.evidence += vanished_evidence(self.policy.waivers, self.session.target.model, outcome)
        undecided = merge_evidence(
            {key: Outcome(evidence=[each for each in outcome.evidence if each.is_undecided])}
        )
        if unaccepted := [each for each in undecided if not self.policy.waiver_in_force([each.id])]:
            changes = ". ".join(f"{each.shown.diagnosis.summary} ({each.id})" for each in unaccepted)
            outcome.not_run = (
                outcome.not_run or f"{changes}. Review that change, and then undo it or accept it"
            )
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
        """Does the last work that needs a backend or a file: it shrinks witnesses and saves repro files."""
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
            ggufs = checked_ggufs(
                release.found, (info for each in outcomes.values() for info in each.backends.values())
            )
            notes += filter(None, [about_unchecked_ggufs(release.found, ggufs)])
        return ModelResult(self.name, target, self.policy, release, outcomes, findings, notes, flags, ggufs)

    def _with_repro(self, finding: Finding, merged: MergedEvidence, folder: Path | None) -> Finding:
        if folder is None or finding.witness.redacted or not merged.shown.sides:
            return finding
        path, target = folder / f"{repro_name(finding)}.json", self.session.target
        finding = replace(finding, repro=str(path))
        under_test = self.session.sides.inspected().side
        flags = self.session.sides.serve_flags()
        mode = flags.tokenizer_mode(target.tokenizer_mode)
        repro = make_repro(replace(finding, model=target.model), merged.shown, under_test, mode)
        options = {"served_as": target.served_as, "template_kwargs": target.template_kwargs}
        write_repro(replace(repro, serve_args=flags, **options), path)
        return finding


def run_cell(cell: PlannedCell, session: Session) -> Outcome:
    outcome = Outcome()
    try:
        with noting_what_stops(session, outcome, own_data=cell.suite not in BUILT_IN):
            cell.run(session, outcome)
    except InputError:
        if not session.files.watch.change():  # A file that is half written is no fault of the input.
            raise
    if change := session.files.watch.change():
        return Outcome(not_run=change)
    if outcome.refused and not (outcome.operations.total() or outcome.not_run or outcome.not_applicable):
        outcome.not_run = "every case was refused, so nothing was compared"
    reference = session.target.reference
    for name in {reference, cell.backend} - outcome.backends.keys() if outcome.was_answered else ():
        with suppress(ParityError):
            outcome.backends[name] = session.sides.load(name, reference=name == reference).info
    return outcome
