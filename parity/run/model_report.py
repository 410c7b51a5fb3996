"""Puts one model's outcomes together as its part of a report."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from parity.backends import BackendInfo
from parity.errors import InputError, ParityError
from parity.explain import Finding
from parity.gate import Policy
from parity.records import MODES
from parity.report import Baseline, Cell, ModelReport, NotRun
from parity.report.redact import redacted, without_quotes
from parity.run.cells import CellKey, Cells
from parity.run.findings import Group, group_evidence
from parity.run.outcome import Outcome
from parity.run.repro_file import make_repro, repro_name, write_repro


@dataclass(frozen=True)
class Reporter:
    cells: Cells
    name: str
    policy: Policy
    redact: bool
    repro_folder: Path | None

    def finding(self, group: Group) -> Finding:
        finding = self.policy.apply(group.finding(self.name))
        return redacted(finding) if self.redact and group.shown.own_data else finding

    def with_repro(self, finding: Finding, group: Group) -> Finding:
        if self.repro_folder is None or finding.witness.redacted or not group.shown.sides:
            return finding
        path, session = self.repro_folder / f"{repro_name(finding)}.json", self.cells.session
        finding = replace(finding, repro=str(path))
        named = replace(finding, model=session.target.model)
        write_repro(
            make_repro(named, group.shown, session.subject().side, session.target.tokenizer_mode), path
        )
        return finding

    def report(self, outcomes: Mapping[CellKey, Outcome]) -> tuple[ModelReport, list[Finding], list[NotRun]]:
        """The verdict is left to the caller."""
        groups = group_evidence((key, outcome.evidence) for key, outcome in outcomes.items())
        findings = [self.with_repro(self.finding(group), group) for group in groups]
        failed = {
            key
            for group, each in zip(groups, findings, strict=True)
            if each.blocks
            for key, _ in group.members
        }
        skipped: dict[tuple[str, str], list[str]] = {}
        for (suite, backend), outcome in outcomes.items():
            if outcome.not_run is not None:
                reason = without_quotes(outcome.not_run) if self.redact else outcome.not_run
                skipped.setdefault((backend, reason), []).append(suite)
        not_run = [
            NotRun(self.name, backend, suites, reason) for (backend, reason), suites in skipped.items()
        ]
        if len({entry.reason for entry in not_run}) == 1 and all(
            outcome.not_run for outcome in outcomes.values()
        ):
            not_run = [NotRun(self.name, None, [], not_run[0].reason)]
        target = self.cells.target
        model = ModelReport(
            name=self.name,
            verdict="incomplete",
            seed=target.seed,
            depth=target.depth,
            tokenizer_mode=target.tokenizer_mode,
            reference=target.reference,
            cells=[_cell(key, outcome, key in failed) for key, outcome in outcomes.items()],
            differences=[each for outcome in outcomes.values() for each in outcome.differences],
            required=self.policy.require,
            required_suites=self.policy.require_suites,
            required_operations=self.policy.require_operations,
        )
        with suppress(InputError):
            model = self._described(model, outcomes)
        return model, findings, not_run

    def _described(self, model: ModelReport, outcomes: Mapping[CellKey, Outcome]) -> ModelReport:
        session = self.cells.session
        release = session.release()
        answered = [
            key
            for key, outcome in outcomes.items()
            if outcome.operations or outcome.evidence or outcome.not_applicable
        ]
        suites = {suite for suite, _ in answered}
        tables = [
            session.suite(suite) for suite in sorted(suites) if suite in MODES or suite.startswith("table:")
        ]
        read = [
            note
            for name in session.target.own_suites
            if name in suites
            for note in session.dataset(name).notes
        ]
        read += [note for outcome in outcomes.values() for note in outcome.notes]
        if session.target.against and session.base():
            read.append(f"it was also held against the snapshot {session.target.against}")
        return replace(
            model,
            hub_id=release.model.hub_id,
            revision=release.model.revision,
            files=release.files,
            notes=release.notes + read,
            backends=self._backends({key[1]: outcomes[key].answered_by for key in answered}),
            hardware=next((each.hardware for each in outcomes.values() if each.hardware), None),
            profile=next((suite.profile.name for suite in tables if suite.profile), None),
            coverage=session.suite("vocabulary").coverage if "vocabulary" in suites else None,
            baseline=self._baseline() if "baseline" in suites else None,
        )

    def _backends(self, known: Mapping[str, BackendInfo | None]) -> list[BackendInfo]:
        session, infos = self.cells.session, []
        for name in dict.fromkeys([*[session.target.reference] * bool(known), *known]):
            with suppress(ParityError):
                infos.append(
                    known.get(name) or session.load(name, reference=name == session.target.reference).info
                )
        return infos

    def _baseline(self) -> Baseline | None:
        session = self.cells.session
        if base := session.base():
            served = session.release().served_base is not None
            has_snapshot = session.target.against is not None and not self.cells.updates_snapshot
            is_itself = not has_snapshot and base.folder.resolve() == session.model.folder.resolve()
            return Baseline("base-model", base.name, base.digests(), base.revision, served, is_itself)
        snapshot = self.cells.snapshot()
        if snapshot is None:
            return None
        return Baseline(
            "snapshot",
            str(session.target.against),
            snapshot.described.files,
            snapshot.header.revision,
            is_itself=self.cells.updates_snapshot,
            answers_only=snapshot.header.answers_only,
        )


def _cell(key: CellKey, outcome: Outcome, failed: bool) -> Cell:
    operations = {name: count for name, count in sorted(outcome.operations.items()) if count}
    cell = Cell(*key, "pass", sum(operations.values()), operations, outcome.differing, outcome.frames)
    if failed:
        return replace(
            cell, status="fail", differing=outcome.differing or sum(each.count for each in outcome.evidence)
        )
    if outcome.not_run is not None:
        return replace(cell, status="not-run")
    return (
        cell
        if outcome.not_applicable is None
        else replace(cell, status="not-applicable", note=outcome.not_applicable)
    )
