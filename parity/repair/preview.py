"""After a check that failed, finds out which errors `parity fix` would clear, so that they show as one."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from parity.compare.changes.listing import SETTING, list_changes
from parity.compare.inspected import inspect_model
from parity.gate.accepting import unsettled
from parity.models.weights import embedding_rows
from parity.repair.repairing import Repairer
from parity.report import Cell, ModelReport, Report
from parity.report.problems import PUT_BACK
from parity.report.schema import Repairs
from parity.run import Runner
from parity.run.baseline.changes import state_of
from parity.run.baseline.snapshot_file import Trained
from parity.run.baseline.source import snapshot_of, states_of
from parity.run.model_run import ModelRun
from parity.run.session import Session
from parity.storage import is_stream

AnyReport = TypeVar("AnyReport", bound=Report)
_MOST_ROWS = 5_000
"""A larger file of the user's is not read a second time."""


def with_repairs(report: AnyReport, runner: Runner) -> AnyReport:
    """A check that passed pays nothing. One that failed repeats at most its failed tests, on a copy."""
    runs = {run.name: run for run, _ in runner.jobs()}
    for at, entry in enumerate(report.models):
        if entry.name in runs and any(each.model == entry.name for each in unsettled(report)):
            with suppress(Exception):  # The verdict stands, whatever a damaged folder does to this attempt.
                report = _with(report, at, _repairs(report, entry, runs[entry.name]))
    return report


def _with(report: AnyReport, at: int, repairs: Repairs) -> AnyReport:
    entry, findings = report.models[at], report.findings
    if repairs.tested and (repairs.has_base_tokenizer or entry.has_training_snapshot):
        # An effect's own fix treats the symptom, and may make the mistake permanent.
        cleared = [each for each in report.findings_of(entry.name) if each.id in repairs.clears]
        if any(each.changed for each in cleared):
            findings = [replace(each, fix=PUT_BACK) if each in cleared else each for each in findings]
    models = [replace(each, repairs=repairs) if each is entry else each for each in report.models]
    return replace(report, models=models, findings=findings)


def _repairs(report: Report, entry: ModelReport, run: ModelRun) -> Repairs:
    session, snapshot = run.session, run.session.files.snapshot()
    target = replace(session.target, against=snapshot and snapshot.name)
    # With --chat-template, a session may hold a copy of the folder. `parity fix` edits the folder itself.
    own = session if session.files.model is session.files.release().model else None
    repairer = Repairer(report, entry, target, run.policy, session.pool, own)
    repairs = repairer.preview([each for each in entry.cells if _is_cheap_to_repeat(each, session)])
    return replace(
        repairs,
        has_base_tokenizer=_has_base_tokenizer(session),
        has_other_weights=_has_other_weights(session),
    )


def _is_cheap_to_repeat(cell: Cell, session: Session) -> bool:
    """A server would answer for its own model, and not for the copy. A pipe can be read only once."""
    if any(session.sides.traits(each).remote for each in (cell.backend, session.target.reference)):
        return False
    if cell.suite not in session.target.own_suites:
        return True
    sources = session.target.own_suites[cell.suite][1].sources
    is_pipe = any(each == "-" or (is_stream(Path(each)) and not Path(each).is_dir()) for each in sources)
    return cell.counts.read <= _MOST_ROWS and not is_pipe


def _has_other_weights(session: Session) -> bool:
    """Training would have crashed on a label with no row. An image's token may have none, but is no label."""
    snapshot, release = snapshot_of(session), session.files.release()
    if snapshot is None or release.served_base is not None or not (size := embedding_rows(release.model)):
        return False
    rows = (each.row for each in snapshot.of_kind(Trained))
    return any(token >= size for row in rows for start, stop in row.trained for token in row.ids[start:stop])


def _has_base_tokenizer(session: Session) -> bool:
    """Tells whether the folder has lost what the fine-tune did to its base model's tokenizer."""
    if snapshot_of(session) is None or session.files.release().served_base is not None:
        return False
    old, new = states_of(session)
    assert old is not None
    changed = {each.part for each in list_changes(old, new) if not each.part.startswith(SETTING)}
    if not changed:
        return False
    if base := session.files.base():
        return not list_changes(state_of(inspect_model(session.sides.of_base(base)), {}), new)
    # Without the base model, it shows in that exactly the tokens at the end of the vocabulary are gone.
    then, now = (each.built.parts.get("added_tokens", {}) for each in (old, new))
    first_gone = min((at for token, at in then.items() if token not in now), default=-1)
    is_rest_kept = now.items() <= then.items() and {"vocabulary", "merges"}.isdisjoint(changed)
    return is_rest_kept and first_gone >= session.sides.inspected().facts.size
