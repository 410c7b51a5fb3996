"""Tries a model on each release of a library. Each is checked with the release before it as the reference."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from parity.backends import Pool, RefusedError
from parity.backends.environments import Pin
from parity.backends.serve_args import TEMPLATE_ARGUMENTS, split_serve_args
from parity.backends.worker.vllm_flags import grouped, spelled
from parity.cases import Decode, Stream
from parity.cases.suites import BUILT_IN, TURNS, needs_saved_copy
from parity.counting import Counts
from parity.data.discovery import KINDS_WITH_IDS
from parity.errors import InputError, NotRunError
from parity.explain import Evidence
from parity.explain.evidence import SAME_ANSWER
from parity.records import MODES
from parity.report.finding import Finding
from parity.report.schema import Cell
from parity.run.check import SuiteCell, read_inputs
from parity.run.plan import PlannedCell
from parity.run.rows.cells import RowsCell, checked_rows
from parity.run.runner import Runner, RunOptions
from parity.run.session import Session
from parity.run.suites import RUN_SUITE
from parity.run.target import Target
from parity.storage import is_stream

DEFAULT_SUITES = ("chat", "edge", "added-tokens", "vocabulary", "unicode")


@dataclass
class Step:
    """What one release does to one model."""

    pin: Pin
    compared_with: Pin | None = None
    """It is None for the first release that ran, and for one that did not run."""
    cases: int = 0
    differing: int = 0
    findings: list[Finding] = field(default_factory=list)
    changes_ids: bool = False
    """With findings and without this, only decoded text changes."""
    back_to: Pin | None = None
    """The first release, if this one undoes every change since."""
    not_run: list[str] = field(default_factory=list)

    @property
    def is_same(self) -> bool:
        return not (self.findings or self.not_run)


class History:
    """One model's steps so far."""

    def __init__(self, target: Target, pool: Pool) -> None:
        """Raises whatever is wrong with the user's input, before anything is installed."""
        _check(target)
        self.target, self._pool = replace(target, suites=target.suites or list(DEFAULT_SUITES)), pool
        self.steps: list[Step] = []
        self.first: Pin | None = None
        self.latest: Pin | None = None
        """The release that the next one is compared with."""
        self._session = Session(self.target, pool)
        _refuse_unused_options(self.target, set(self._session.suites.names()))
        read_inputs(self._session)

    def add(self, pin: Pin) -> None:
        if reason := self._why_it_cannot_run(pin):
            self.steps.append(Step(pin, not_run=[reason]))
            return
        step = self._compare(self.latest, pin) if self.latest else Step(pin)
        may_undo = step.findings and any(each.findings for each in self.steps)
        if may_undo and self.first and self._compare(self.first, pin).is_same:
            step.back_to = self.first
        self.steps.append(step)
        self.first = self.first or pin
        if step.findings or not step.not_run:  # A change must not hide in what one release left out.
            self.latest = pin

    def _why_it_cannot_run(self, pin: Pin) -> str | None:
        try:
            side = self._session.sides.load(pin.name, reference=True)
            side.facts()
        except (NotRunError, RefusedError) as error:
            return str(error)
        return side.refusal and f"it cannot load the model: {side.refusal}"

    def _compare(self, earlier: Pin, pin: Pin) -> Step:
        runner = Runner(RunOptions(), self._pool)
        run = runner.add(replace(self.target, reference=earlier.name, backends=[pin.name]), _plan)
        runner.run(runner.jobs())
        report = runner.report()
        cells, evidence = (
            report.models[0].cells,
            [each for key in run.plan() for each in run.outcome(key).evidence],
        )
        not_run = [entry.reason for entry in report.not_run]
        not_run += [f"{cell.suite}: {cell.note}" for cell in cells if cell.data and cell.note]
        with_ids = (cell for cell in cells if cell.data in KINDS_WITH_IDS and cell.counts.compared)
        not_run += filter(None, (_shortfall(run.session, cell) for cell in with_ids))
        if not (cases := sum(cell.counts.compared for cell in cells)) and not not_run:
            not_run = ["the chosen suites have no case that these releases answer"]
        return Step(
            pin,
            earlier,
            cases,
            sum(cell.counts.differed for cell in cells),
            [each for each in report.findings if each.rule == SAME_ANSWER and not each.known_fault],
            any(map(_changes_ids, evidence)),
            not_run=list(dict.fromkeys(not_run)),
        )


def add_release(histories: Sequence[History], pin: Pin, pool: Pool) -> None:
    """Tries a release on every model, and then ends the workers that the next release does not need."""
    for history in histories:
        history.add(pin)
    needed = {history.latest for history in histories}
    for step in histories[0].steps:
        if step.pin not in needed:
            pool.unload(step.pin.name)


def with_arguments_served(target: Target) -> Target:
    """A server is never sent training's template arguments, so here they become its defaults."""
    if not target.template_kwargs:
        return target
    defaults = target.serve_flags().value(TEMPLATE_ARGUMENTS)
    arguments = (defaults if isinstance(defaults, dict) else {}) | target.template_kwargs
    given = grouped(split_serve_args(target.serve_args))
    others = (spelled(flag, values) for flag, values in given if not flag.startswith(TEMPLATE_ARGUMENTS))
    words = [word for each in others for word in each]
    return replace(target, serve_args=[*words, TEMPLATE_ARGUMENTS, json.dumps(arguments)])


def _refuse_unused_options(target: Target, suites: set[str]) -> None:
    """The default suites are fewer than a check's, and no row is judged, so some options lose their use."""
    has_frames = bool(target.tables or suites & {*MODES, RUN_SUITE})
    varies = any(BUILT_IN[each].varies for each in suites & set(BUILT_IN))
    a_table = f"--table, or --suite {MODES[0]}"
    needs = {
        "--seed": target.seed and not (has_frames or "fuzz" in suites) and "--suite fuzz",
        "--depth": target.depth == "full" and not varies and "--suite unicode",
        "--profile": target.profile and not (has_frames or target.trained) and a_table,
        "--context": target.context and not has_frames and a_table,
        "--route": target.route and not has_frames and a_table,
        "--served-as": target.served_as and not target.trained and "--trained",
    }
    for flag, needed in needs.items():
        if needed:
            raise InputError(f"Here {flag} would change nothing that is compared. Drop it, or add {needed}.")


def _check(target: Target) -> None:
    usable = [name for name in BUILT_IN if name != TURNS and not needs_saved_copy(name)]
    for suite in set(target.suites or ()) - {*usable, *target.own_suites}:
        raise InputError(f"The suite `{suite}` does not compare two releases. Use {', '.join(usable)}.")
    for file in (file for _, data in target.own_suites.values() for file in data.sources):
        if file == "-" or (not os.path.isdir(file) and os.path.exists(file) and is_stream(Path(file))):  # noqa: PTH110, PTH112
            raise InputError(f"{file} can be read only once, and each release needs it. Save it as a file.")


def _plan(session: Session) -> list[PlannedCell]:
    (backend,), own = session.target.backends, session.target.own_suites
    return [(RowsCell if suite in own else SuiteCell)(suite, backend) for suite in session.suites.names()]


def _shortfall(session: Session, cell: Cell) -> str | None:
    """In a check, the reference's cell answers for the rows with IDs that no backend is asked about."""
    rows, compared = checked_rows(session, cell.suite), cell.counts.compared
    judged = rows.tally.of(session.target.reference).rows
    unasked = judged.compared + judged.uncompared + rows.contents.bad_lines.count - compared
    left_out = Counts.left_out("the line holds no prompt that can be replayed", max(unasked, 0))
    return (Counts.of(compared) + left_out).shortfall(rows.name)


def _changes_ids(evidence: Evidence) -> bool:
    if evidence.rule != SAME_ANSWER:
        return False
    cases = [each.case for each in evidence.probed] or [evidence.example()[1].case]
    return not all(isinstance(case, Decode | Stream) for case in cases)
