"""A whole run: several models on one set of workers, and the report at its end."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from parity.backends import Pool
from parity.errors import InputError, ParityError
from parity.explain import Finding
from parity.gate import Policy
from parity.gate.policy import leftover_waivers
from parity.report import NotRun, Report, verdict_of
from parity.report.schema import SCHEMA_VERSION
from parity.run.cells import CellKey, Cells
from parity.run.environment import this_environment
from parity.run.findings import group_evidence
from parity.run.model_report import Reporter
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.run.target import Target

Job = tuple[Reporter, CellKey]
_LEFT_OUT = "it was deselected, or the run stopped before it"


@dataclass(frozen=True)
class RunOptions:
    kind: Literal["check", "diff", "scan", "smoke"] = "check"
    policy: Policy = field(default_factory=Policy)
    redact: bool = False
    repro_folder: Path | None = None
    update_snapshots: bool = False


class Runner:
    def __init__(self, options: RunOptions, pool: Pool | None = None) -> None:
        self.options, self.pool = options, pool or Pool()
        self._reporters: dict[bytes, Reporter] = {}
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._stopped = False

    def add(self, target: Target, cells_class: Callable[..., Cells] = Cells) -> Reporter:
        """The same target is added once. Two that share a model are told apart by a number."""
        with self._lock:
            key, options = msgspec.json.encode(target), self.options
            if key not in self._reporters:
                count = sum(each.cells.target.model == target.model for each in self._reporters.values())
                session = Session(target, self.pool)
                cells = cells_class(
                    session, only_changes=options.kind == "diff", update_snapshot=options.update_snapshots
                )
                name = target.model + f" ({count + 1})" * bool(count)
                self._reporters[key] = Reporter(
                    cells, name, options.policy.joined(target), options.redact, options.repro_folder
                )
            return self._reporters[key]

    def discard(self, reporter: Reporter) -> None:
        with self._lock:
            self._reporters = {key: each for key, each in self._reporters.items() if each is not reporter}

    def jobs(self) -> list[Job]:
        return [(reporter, key) for reporter in self._reporters.values() for key in reporter.cells.plan()]

    def run(self, jobs: Sequence[Job], on_done: Callable[[Job], None] = lambda job: None) -> None:
        """A thread for each backend, so that one's start does not hold up the others."""
        lanes: dict[str, list[Job]] = {}
        for job in jobs:
            lanes.setdefault(job[1][1], []).append(job)

        def drive(lane: list[Job]) -> None:
            for reporter, key in lane:
                if not self._stopped:
                    reporter.cells.outcome(*key)
                    on_done((reporter, key))

        threads = ThreadPoolExecutor(len(lanes) or 1)
        try:
            for lane in [threads.submit(drive, lane) for lane in lanes.values()]:
                lane.result()
        finally:
            threads.shutdown(wait=False)

    def run_ahead(self, jobs: Sequence[Job]) -> None:
        """Starts on the jobs and returns. Whoever later asks for a cell meets its error too."""

        def quietly() -> None:
            with suppress(ParityError):
                self.run(jobs)

        threading.Thread(target=quietly, daemon=True).start()

    def blocking_findings(self, reporter: Reporter, key: CellKey) -> list[Finding]:
        """Those that fail one cell. A waiver names a finding over all cells, so it needs them all."""
        cells, policy = reporter.cells, reporter.policy
        if not any(
            each.severity == "error" or policy.promotes(each.diagnosis.cause)
            for each in cells.outcome(*key).evidence
        ):
            return []
        groups = group_evidence(
            (each, cells.outcome(*each).evidence) for each in (cells.plan() if policy.waivers else [key])
        )
        relevant = [group for group in groups if any(member == key for member, _ in group.members)]
        return [finding for finding in map(reporter.finding, relevant) if finding.blocks]

    def report(
        self,
        completed: Collection[tuple[str, CellKey]] | None = None,
        findings: Iterable[Finding] = (),
        not_run: Iterable[NotRun] = (),
    ) -> Report:
        """`completed` holds the cells, by model name, that count as run; by default all."""
        findings, not_run, models = list(findings), list(not_run), []
        for reporter in self._reporters.values():
            outcomes = {
                key: reporter.cells.outcome(*key)
                if completed is None
                else _as_tested(reporter, key, completed)
                for key in reporter.cells.plan()
            }
            model, its_findings, its_not_run = reporter.report(outcomes)
            models.append(model)
            findings += its_findings
            not_run += its_not_run
        cells = [cell for model in models for cell in model.cells]
        if not not_run and not any(cell.cases for cell in cells):
            not_run.append(
                NotRun(
                    None,
                    None,
                    [],
                    "no suite ran. To check a model, name it, and a backend other than the reference",
                )
            )
        waivers = [waiver for each in self._reporters.values() for waiver in each.policy.waivers]
        unused, expired = leftover_waivers(waivers, findings)
        report = Report(
            schema_version=SCHEMA_VERSION,
            kind=self.options.kind,
            verdict=verdict_of(findings, not_run, cells),
            models=models,
            findings=findings,
            not_run=not_run,
            unused_waivers=unused,
            expired_waivers=expired,
            redacted=self.options.redact,
            environment=this_environment(),
            timings={"total": round(time.monotonic() - self._started, 2)},
        )
        judged = [
            replace(
                each,
                verdict=verdict_of(report.findings_of(each.name), report.not_run_of(each.name), each.cells),
            )
            for each in models
        ]
        return replace(report, models=judged)

    def close(self) -> None:
        self._stopped = True
        self.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_tested(reporter: Reporter, key: CellKey, completed: Collection[tuple[str, CellKey]]) -> Outcome:
    """Under pytest, one model's unusable input fails its tests, and the others still get their report."""
    try:
        return (
            reporter.cells.outcome(*key) if (reporter.name, key) in completed else Outcome(not_run=_LEFT_OUT)
        )
    except InputError as error:
        return Outcome(not_run=str(error))
    except Exception as error:  # Its test has shown the traceback. An old report must not stay in place.
        return Outcome(not_run=f"a fault in tokenizer-parity ({type(error).__name__})")
