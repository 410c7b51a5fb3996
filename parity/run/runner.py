"""A whole run: several models on one set of workers, and the report at its end."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from parity.backends import Pool
from parity.backends.kept import NO_CACHE_VARIABLE, AnswerCache
from parity.errors import InputError
from parity.gate import Policy
from parity.redaction import carried
from parity.report import NotRun, Report
from parity.report.finding import Finding
from parity.report.schema import RunKind, numbered_name
from parity.run.assemble import assemble_report
from parity.run.check import plan_check, plan_diff
from parity.run.deployment import with_trained_arguments
from parity.run.environment import this_environment
from parity.run.model_run import ModelRun
from parity.run.outcome import Outcome
from parity.run.plan import CellKey, PlannedCell, Planner
from parity.run.session import Session
from parity.run.target import Target
from parity.store import Store, usable_folder

Job = tuple[ModelRun, CellKey]
_HEAD_START_SECONDS = 0.1
"""Reading a large file holds the GIL for long stretches, which would put off the start of each worker."""
_LEFT_OUT = "it was deselected, or the run stopped before it"


@dataclass(frozen=True)
class RunOptions:
    kind: RunKind = "check"
    policy: Policy = field(default_factory=Policy)
    repro_folder: Path | None = None
    update_snapshots: bool = False
    cache: bool = False
    """Answers to built-in probes are taken from earlier runs, and kept for later ones."""


class Runner:
    def __init__(self, options: RunOptions, pool: Pool | None = None) -> None:
        self.options, self.pool = options, pool or Pool()
        is_cached = options.cache and os.environ.get(NO_CACHE_VARIABLE, "0") in ("", "0")
        self.pool.cache = AnswerCache(Store(usable_folder())) if is_cached else None
        self._models: dict[bytes, ModelRun] = {}
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._stopped = False

    def add(self, target: Target, planner: Planner | None = None) -> ModelRun:
        """Adds a target, unless it is there already. Two that share a model are told apart by a number."""
        with self._lock:
            key = msgspec.json.encode(target)
            if key not in self._models:
                earlier = sum(each.session.target.model == target.model for each in self._models.values())
                name = numbered_name(target.model, earlier + 1)
                self._models[key] = self.model_run(name, target, planner)
            return self._models[key]

    def model_run(self, name: str, target: Target, planner: Planner | None = None) -> ModelRun:
        """Returns a run of one model on this run's workers, which is not part of the report."""
        options = self.options
        planner = planner or (plan_diff if options.kind == "diff" else plan_check)
        session = Session(
            target, self.pool, updates_snapshot=options.update_snapshots, finds_snapshot=planner is plan_check
        )
        if planner is plan_check and (trained := with_trained_arguments(session)) != target:
            session.use(trained)
        return ModelRun(name, session, planner, options.policy.joined(target))

    def discard(self, model: ModelRun) -> None:
        with self._lock:
            self._models = {key: each for key, each in self._models.items() if each is not model}

    def jobs(self) -> list[Job]:
        return [(model, key) for model in self._models.values() for key in model.plan()]

    def run(self, jobs: Sequence[Job], on_done: Callable[[Job], None] = lambda job: None) -> None:
        """Runs each backend's cells in a thread of its own, so that one's start does not hold up the rest."""
        by_backend: dict[str, list[Job]] = {}
        for model, key in sorted(jobs, key=lambda job: job[0].plan()[job[1]].needs_every_backend):
            cell = model.plan()[key]
            cell.prepare(model.session)
            by_backend.setdefault(cell.backend, []).append((model, key))

        def run_in_order(its_jobs: list[Job]) -> None:
            for model, key in its_jobs:
                if not self._stopped:
                    model.outcome(key)
                    on_done((model, key))

        def work_ahead_of(model: ModelRun, cell: PlannedCell) -> None:
            with model.caching(cell):
                cell.work_ahead(model.session)

        planned = [(model, model.plan()[key]) for model, key in jobs]
        waiting = deque(partial(cell.read_ahead, model.session) for model, cell in planned)
        waiting += (partial(work_ahead_of, model, cell) for model, cell in planned)

        def work_ahead(cells: list[Future[None]]) -> None:
            wait(cells, _HEAD_START_SECONDS)
            with suppress(Exception):  # The cell that needs this work meets the same error, and reports it.
                while not self._stopped:
                    waiting.popleft()()

        threads = ThreadPoolExecutor(len(by_backend) + 1)
        try:
            cells = [threads.submit(carried(run_in_order), each) for each in by_backend.values()]
            ahead = threads.submit(carried(work_ahead), cells)
            for running in cells:
                running.result()
            waiting.clear()
            ahead.result()
        finally:
            waiting.clear()
            threads.shutdown(wait=False)

    def run_ahead(self, jobs: Sequence[Job]) -> None:
        """Starts on the jobs and returns. Whoever later asks for a cell meets its error too."""

        def quietly() -> None:
            # That includes Ctrl-C, if it arrives in work that this thread is waiting for.
            with suppress(BaseException):
                self.run(jobs)

        threading.Thread(target=carried(quietly), daemon=True).start()

    def report(
        self,
        completed: Collection[tuple[str, CellKey]] | None = None,
        findings: Iterable[Finding] = (),
        not_run: Iterable[NotRun] = (),
    ) -> Report:
        """Makes the report, after running any cell that has not run yet.

        `completed` holds the cells, each after its model's name, that count as run. By default all do.
        """
        options, results = self.options, []
        for model in self._models.values():
            outcomes = {
                key: model.outcome(key) if completed is None else _as_tested(model, key, completed)
                for key in model.plan()
            }
            with model.caching():
                results.append(model.result(outcomes, options.repro_folder))
        report = assemble_report(options.kind, results, findings, not_run, this_environment())
        timings = {"total": round(time.monotonic() - self._started, 2), "finished": int(time.time())}
        if cache := self.pool.cache:
            cache.save()
        return replace(report, timings=timings, reused=cache.reused() if cache else {})

    def inputs_changed(self) -> bool:
        """Tells whether a model or a baseline was written to during the run."""
        return any(model.session.files.watch.change() for model in self._models.values())

    def close(self) -> None:
        self._stopped = True
        self.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_tested(model: ModelRun, key: CellKey, completed: Collection[tuple[str, CellKey]]) -> Outcome:
    """Returns a cell's outcome as pytest saw it.

    Under pytest, one model's unusable input fails its tests, and the others still get their report.
    """
    try:
        return model.outcome(key) if (model.name, key) in completed else Outcome(not_run=_LEFT_OUT)
    except InputError as error:
        return Outcome(not_run=str(error))
    except Exception as error:  # Its test has shown the traceback. An old report must not stay in place.
        return Outcome(not_run=f"a fault in tokenizer-parity ({type(error).__name__})")
