"""Repairs a copy of a model, and keeps only the edits that a new check shows to do no harm."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from parity.backends import Pool
from parity.backends.serve_args import TOKENIZER_MODE, replayable_words
from parity.backends.sglang_args import can_be_replayed
from parity.backends.spec import is_built_in, reaches_outside
from parity.cases.operations.api_chat import Api
from parity.cases.suites import BASELINE, BUILT_IN, INVARIANTS
from parity.compare.changes.listing import list_changes
from parity.compare.inspected import ServedAs
from parity.errors import InputError
from parity.gate import Policy
from parity.gate.accepting import unsettled, vanished
from parity.memo import once
from parity.models.files import CONFIG
from parity.models.locate import find_model
from parity.models.release import release_digests
from parity.repair.draft import Draft
from parity.repair.intent import Intent
from parity.repair.remedies import Remedies
from parity.report import Cell, ModelReport, NotRun, Report
from parity.report.finding import Finding
from parity.report.schema import Repairs
from parity.rules import accepted_kept, in_embedding, resized_for_tokens, trained_ids, trained_template
from parity.run import Runner, RunOptions, Target
from parity.run.adapters import ADAPTER
from parity.run.baseline.snapshot_file import Trained
from parity.run.baseline.source import describe_baseline, snapshot_of, states_of
from parity.run.deployment import CONTRACT
from parity.run.plan import CellKey
from parity.run.pooling import TASK
from parity.run.rows.recorded import is_recorded
from parity.run.session import Session

_REPAIRABLE_KINDS = (None, "model", "tokenizer")
_AS_TRAINED = [("kept", "Training made this change to the base model. Accept it after the next check.")]


@dataclass
class Repair:
    edits: list[tuple[str, str]] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    repaired: list[Finding] = field(default_factory=list)
    left: list[tuple[Finding, list[tuple[str, str]]]] = field(default_factory=list)
    """Each finding that the copy still has, with what can be done about it."""
    not_checked: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        if any(finding.severity == "error" for finding, _ in self.left):
            return 1
        return 3 if self.left or self.not_checked else 0


def entry_for(report: Report, model: str) -> ModelReport:
    files = release_digests(find_model(model))
    if entries := [each for each in report.models if each.files == files]:
        return next((each for each in entries if each.verdict != "pass"), entries[0])
    raise InputError(f"The report is not of {model} as it is now. Run the check again, and give that report.")


def target_of(
    report: Report, entry: ModelReport, model: str, named: Sequence[str], serve_args: str | None
) -> tuple[Target, list[str]]:
    """Returns the check that a report records, and what of it cannot be run again.

    A report starts no interpreter, calls no server and runs no code, unless the user names those again.
    """
    recorded = list(dict.fromkeys([entry.reference, *(cell.backend for cell in entry.cells)]))
    usable = [each for each in recorded if each in named or (is_built_in(each) and not reaches_outside(each))]
    missing = [
        f"{each}, which a report does not start: name it with --backend"
        for each in recorded
        if each not in usable
    ]
    if entry.reference not in usable:
        raise InputError(
            f"The report's reference is {entry.reference}. Name it with --backend, so that it may run."
        )
    suites = list(dict.fromkeys(cell.suite for cell in entry.cells))
    built_in = [each for each in suites if each in (*BUILT_IN, INVARIANTS)]
    missing += [
        f"{each}, since a report does not hold your data"
        for each in suites
        if each not in (*built_in, ADAPTER, BASELINE, CONTRACT, TASK) and not is_recorded(each)
    ]
    words = replayable_words(entry.serve_args.without([TOKENIZER_MODE])) if entry.serve_args else ()
    if words is None and serve_args is None:
        raise InputError(
            "One of the report's flags of `vllm serve` might run code. Give them with --serve-args."
        )
    sglang_args = next((each.flags for each in entry.backends if each.flags and each.name in usable), [])
    if not can_be_replayed(sglang_args):
        raise InputError("One of the report's --sglang-args might run code. Leave that backend out.")
    baseline = entry.baseline
    snapshot = baseline and (baseline.name if baseline.kind == "snapshot" else baseline.snapshot)
    target = Target(
        model=model,
        backends=[each for each in usable if each != entry.reference],
        reference=entry.reference,
        against=report.located(snapshot) if isinstance(snapshot, str) else None,
        base=report.located(baseline.name) if baseline and baseline.kind == "base-model" else None,
        suites=built_in or [INVARIANTS],
        depth="full" if entry.depth == "full" else "quick",
        seed=entry.seed,
        tokenizer_mode=entry.tokenizer_mode if serve_args is None else "auto",
        serve_args=list(words or ()) if serve_args is None else serve_args,
        sglang_args=sglang_args,
        template_kwargs=entry.template_kwargs,
        apis=[each for each in get_args(Api) if each in entry.apis] or ["chat"],
        served_as=next((each for each in get_args(ServedAs) if each == entry.served_as), None),
    )
    return target, missing


class Repairer:
    def __init__(
        self,
        report: Report,
        entry: ModelReport,
        target: Target,
        policy: Policy,
        pool: Pool,
        session: Session | None = None,
    ) -> None:
        """`session` is that of the check itself, if it is still at hand."""
        self._report, self._entry, self._target, self._pool = report, entry, target, pool
        findings = report.findings_of(entry.name)
        carried = [each.waiver for each in findings if each.waiver]
        promoted = [each.cause for each in findings if each.promoted]
        self._policy = policy.joined(Policy(waivers=carried, promote=promoted))
        self._accepted = [
            each for each in findings if self._policy.waiver_in_force(each.ids, each.fingerprints)
        ]
        self._open = [
            each
            for each in findings
            if each not in self._accepted and (each.severity == "error" or each.undecided)
        ]
        self._session = session or Session(target, pool)
        self._as_trained: set[str] = set()
        """The IDs of the changes from the base model that a copy shares with the snapshot."""
        # The base model cannot bring back lost tokens, and undoing the rest would lose their IDs too.
        lost_tokens = any(each.rule == resized_for_tokens.RULE.name for each in self._open)
        self._editable = self._open if entry.folder_kind in _REPAIRABLE_KINDS and not lost_tokens else []

    @once
    def _remedies(self) -> Remedies:
        then, now = self._entry.baseline, describe_baseline(self._session)
        if then and now and then.files != now.files:
            raise InputError(f"The baseline {then.name} has changed since the check. Run the check again.")
        accepted = frozenset(part for each in self._accepted for part in each.changed)
        (old, new), snapshot = states_of(self._session), snapshot_of(self._session)
        inspected = self._session.sides.inspected()
        if old is None:
            return Remedies(old, new, inspected, accepted, {})
        intended = Intent(
            old,
            new,
            accepted,
            old_is_trained=bool(snapshot and snapshot.of_kind(Trained)),
            config_changed=bool(then and then.files.get(CONFIG) != self._entry.files.get(CONFIG)),
            rows_agree=self._own_rows_agree(),
        ).reasons()
        if snapshot:  # Beside a base model, it has some of the changes that the report lists.
            since_training = {each.part for each in list_changes(old, new)}
            as_trained = {each.part for each in self._entry.changes} - since_training
            intended |= dict.fromkeys(as_trained, "the snapshot has this change too")
        return Remedies(old, new, inspected, accepted, intended)

    def _own_rows_agree(self) -> bool:
        """A snapshot's rows do not count, since the check of the copy judges them again."""
        cells = [each for each in self._entry.cells if each.data == "trained" and each.counts.compared]
        own = {each.suite for each in cells if not is_recorded(each.suite)}
        # A wrong loss mask says nothing against the tokenizer.
        return bool(own) and not any(
            own & set(each.suites) and each.rule in (trained_ids.RULE.name, trained_template.RULE.name)
            for each in self._open
        )

    def _check(self, draft: Draft, only: Collection[CellKey] | None) -> Report:
        draft.write_as_served(folder := self._pool.new_folder())
        options = RunOptions("diff" if self._report.kind == "diff" else "check", self._policy)
        runner = Runner(options, self._pool)
        run = runner.add(replace(self._target, model=str(folder)))
        keys = [key for key in run.plan() if only is None or key in only]
        runner.run([(run, key) for key in keys])
        after = runner.report(None if only is None else [(run.name, key) for key in keys])
        if self._target.base and snapshot_of(run.session) and (states := states_of(run.session))[0]:
            since_training = {each.part for each in list_changes(states[0], states[1])}
            changes = (each for each in after.findings if each.is_change and each.changed)
            self._as_trained |= {each.id for each in changes if since_training.isdisjoint(each.changed)}
        return after

    def _left_in(self, after: Report) -> list[Finding]:
        """A copy that is as it was trained differs from the base model. The repair is not to blame."""
        known = {each.id for each in self._open}
        return [each for each in unsettled(after) if each.id in known or each.id not in self._as_trained]

    def _is_no_worse(self, after: Report, only: Collection[CellKey] | None) -> bool:
        """It must have no new kind of error, leave nothing more undecided, and keep what was accepted."""
        before = set(map(_kind, self._open))
        still_there = {each.id for each in after.findings}
        passed = {key for key in _cells(self._entry, "pass") if only is None or key in only}
        return (
            all(_kind(each) in before for each in self._left_in(after))
            and all(each.id in still_there for each in self._accepted if each.changed)
            and passed.isdisjoint(_cells(after.models[0], "not-run"))
        )

    def _is_repaired(self, finding: Finding, after: Report) -> bool:
        """A finding counts as repaired only where the tests that showed it have run again."""
        copy = after.models[0]
        if finding.rule == accepted_kept.RULE.name:  # No waiver names the copy, so its check may not tell.
            return not any(vanished(self._report.unused_waivers, self._entry.given_as, copy.baseline))
        if finding.changed and self._remedies().intended.keys() >= {*finding.changed}:
            return False  # No edit undid it, though one may have added to it.
        ran = _cells(copy, "pass", "fail", "not-applicable")
        unpassed = _cells(self._entry, "fail", "not-run", "not-applicable")
        has_run_again = all(cell in ran for cell in unpassed if cell[0] in finding.suites)
        is_undone = bool(finding.changed) and not any(each.part in finding.changed for each in copy.changes)
        is_of_any_part = finding.is_change and not finding.changed
        is_left = any(
            each.cause == finding.cause and (each.changed == finding.changed or is_of_any_part)
            for each in self._left_in(after)
        )
        return not is_left and (has_run_again or is_undone)

    def _draft(self, remedies: Remedies, findings: list[Finding]) -> Draft:
        draft = Draft(self._session.files.model)
        for finding in findings:
            remedies.apply(finding, draft)
        return draft

    def _tried(
        self, remedies: Remedies, findings: list[Finding], only: Collection[CellKey] | None = None
    ) -> tuple[Draft, Report] | None:
        """With `only`, the copy is checked on just those suites and backends."""
        draft = self._draft(remedies, findings)
        if not draft.edits:
            return None
        try:
            after = self._check(draft, only)
        except InputError:  # The edits left a folder that does not load.
            return None
        helps = self._is_no_worse(after, only) and any(self._is_repaired(each, after) for each in findings)
        return (draft, after) if helps else None

    def preview(self, repeatable: Sequence[Cell]) -> Repairs:
        """Says what `repair` would clear. Of the `repeatable` tests, it repeats those that did not pass."""
        remedies = self._remedies()
        if len(self._open) == 1:  # There is nothing to group, and `repair` checks its own work.
            has_edits = bool(self._draft(remedies, self._editable).edits)
            return Repairs([self._open[0].id] if has_edits else [], intended=dict(remedies.intended))
        # An edit that does harm shows in the reference's comparison with the baseline, or in its invariants.
        only = {(suite, self._entry.reference) for suite in (BASELINE, INVARIANTS)}
        suites = {suite for each in self._open for suite in each.suites}
        only |= {key for key in _cells(self._entry, "fail", "not-applicable") if key[0] in suites}
        tried = self._tried(
            remedies, self._editable, only & {(each.suite, each.backend) for each in repeatable}
        )
        clears = [each.id for each in self._open if tried and self._is_repaired(each, tried[1])]
        return Repairs(clears, bool(tried), dict(remedies.intended))

    def repair(self, output: Path, saved: str) -> Repair:
        """`saved` is the report's file, which the advice names."""
        remedies, not_run = self._remedies(), self._report.not_run_of(self._entry.name)
        editable, chosen = self._editable, list[Finding]()
        best = self._tried(remedies, editable)
        # The check has tried these same edits on the user's data, which a report does not hold.
        shown = self._entry.repairs
        cleared = shown.clears if best and shown and shown.tested else []
        for finding in editable if best is None and len(editable) > 1 else ():
            if better := self._tried(remedies, [*chosen, finding]):
                best, chosen = better, [*chosen, finding]
        if best is None:
            reasons = _not_checked(not_run, self._report.findings)
            return Repair(
                left=[(each, remedies.advice(each, saved)) for each in self._open], not_checked=reasons
            )
        draft, after = best
        _write_folder(draft, output)
        left = self._left_in(after)
        causes = {each.cause for each in left}
        repaired = [
            each
            for each in self._open
            if self._is_repaired(each, after) or (each.id in cleared and each.cause not in causes)
        ]
        changes = {each.cause for each in unsettled(after) if each.is_change}
        unseen = [each for each in self._open if each not in repaired and each.cause not in causes]
        unseen = [each for each in unseen if not (each.is_change and each.cause in changes)]
        reported = {each.id for each in self._open}
        advised = [
            (each, remedies.advice(each, saved if each.id in reported else None)) for each in left + unseen
        ]
        advised += [(each, _AS_TRAINED) for each in unsettled(after) if each not in left]
        return Repair(draft.edits, draft.removed, repaired, advised, _not_checked(after.not_run, left))


def _kind(finding: Finding) -> tuple[str, bool, bool]:
    """An ID with no row in the embedding has the same cause as a lost token, but crashes the model."""
    return finding.cause, finding.undecided, finding.rule == in_embedding.RULE.name


def _cells(entry: ModelReport, *statuses: str) -> set[CellKey]:
    return {(each.suite, each.backend) for each in entry.cells if each.status in statuses}


def _not_checked(not_run: Sequence[NotRun], findings: Sequence[Finding]) -> list[str]:
    """Leaves out the reasons that only point to one of the findings."""
    return [each.reason for each in not_run if not any(one.id in each.reason for one in findings)]


def check_output(output: Path, *models: str | None) -> None:
    for folder in (find_model(each).folder.resolve() for each in models if each):
        if output.resolve().is_relative_to(folder):
            raise InputError(
                f"{output} lies in {folder}, which is never written to. Name another folder with -o."
            )
    # A new volume comes with a lost+found.
    if output.exists() and (
        not output.is_dir() or any(each.name != "lost+found" for each in output.iterdir())
    ):
        raise InputError(f"{output} exists, and is no empty folder. Name a new one with -o.")


def _write_folder(draft: Draft, output: Path) -> None:
    """Moves the files in once all are written. The folder itself stays, since it may be a mount point."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".parity-", dir=output) as scratch:
            draft.write(Path(scratch))
            for path in sorted(Path(scratch).iterdir()):
                path.rename(output / path.name)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another path.") from None
