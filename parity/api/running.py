"""`check`, `diff` and `record`."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from parity.api.report import Report, StrPath
from parity.backends import Pool
from parity.cases.suites import INVARIANTS
from parity.data.discovery import KINDS
from parity.errors import InputError
from parity.gate import project_policy
from parity.names import did_you_mean
from parity.redaction import is_redacting, set_redacting
from parity.report import write_report
from parity.report.files import withdraw_report
from parity.report.schema import RunKind
from parity.run import Runner, RunOptions, Target
from parity.run.baseline.saving import save_snapshot
from parity.run.check import read_inputs
from parity.run.options import target_of
from parity.run.plan import Planner
from parity.run.repro_file import default_repro_folder
from parity.run.runner import Job
from parity.run.session import Session
from parity.storage import check_writable

Files = StrPath | Sequence[StrPath] | None
Watcher = Callable[[Runner, int, list[Job]], AbstractContextManager[object]]
"""Is told the runner, the number of cells and the list of those that are done, for as long as they run."""


class _ModelOptions(TypedDict, total=False):
    reference: str
    trust_remote_code: bool
    suites: Sequence[str] | None
    depth: Literal["quick", "full"]
    seed: int
    table: Files
    texts: Files
    trained: Files
    mode: Literal["tabular", "grouped", "time-series"]
    group_by: str
    order_by: str
    timestamp: str
    date_order: Literal["day-first", "month-first"]
    max_sequences: int
    profile: StrPath
    context: int
    served_as: Literal["chat", "completions"]
    route: Literal["ids", "prefill", "text"]
    field: str
    format: str
    encoding: str
    separator: str
    decimal: str
    header_line: int


class _OutputOptions(TypedDict, total=False):
    report: StrPath
    repro_dir: StrPath
    redact: bool
    warnings_as_errors: bool


class CheckOptions(_ModelOptions, _OutputOptions, total=False):
    tokenizer_mode: str
    template_kwargs: Mapping[str, Any]
    served_model_name: str
    generate: bool
    requests: Files
    rollouts: Files


class DiffOptions(_OutputOptions, total=False):
    trust_remote_code: bool


class RecordOptions(_ModelOptions, total=False):
    base: StrPath
    chats: Files
    keep_text: bool
    withhold_text: bool


def check(
    model: StrPath,
    backends: Sequence[str] | None = None,
    base: StrPath | None = None,
    against: StrPath | None = None,
    serve_args: str | Sequence[str] | None = None,
    chats: Files = None,
    **options: Unpack[CheckOptions],
) -> Report:
    """Checks that every backend tokenizes a model as the reference does, and as its baseline did.

    The arguments are the flags of `parity check`. A mismatch is the report's verdict, and raises nothing.
    """
    named = {"backends": backends, "base": base, "against": against, "serve_args": serve_args, "chats": chats}
    flags = _as_flags(options, CheckOptions) | _as_flags(named)
    return _reported("check", target_of(os.fspath(model), flags), flags)


def diff(base: StrPath, new: StrPath, **options: Unpack[DiffOptions]) -> Report:
    """Tells whether a tokenizer changed in behaviour. `report.models[0].changes` lists what changed."""
    flags = _as_flags(options, DiffOptions)
    return _reported("diff", diff_target(os.fspath(base), os.fspath(new), flags), flags)


def record(model: StrPath, path: StrPath, **options: Unpack[RecordOptions]) -> None:
    """Saves how a model tokenizes here, for `check(against=path)`. Notes go to the logger `parity`."""
    flags = _as_flags(options, RecordOptions)
    with Pool() as pool:
        session = Session(target_of(os.fspath(model), flags), pool)
        of_text = {name: bool(flags.get(name)) for name in ("keep_text", "withhold_text")}
        save_snapshot(session, Path(path), logging.getLogger("parity").warning, **of_text)


def _as_flags(options: Mapping[str, Any], kind: Any = None) -> dict[str, Any]:
    """Spells paths as text, and one name as a list of one, as the command line gives them."""
    for name in options.keys() - kind.__annotations__ if kind else ():
        raise InputError(f"There is no option {name!r}.{did_you_mean(name, kind.__annotations__)}")

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    flags = {name: plain(value) for name, value in options.items()}
    return flags | {
        name: [flags[name]] for name in (*KINDS, "backends", "suites") if isinstance(flags.get(name), str)
    }


@contextmanager
def _redacting(is_asked: bool) -> Iterator[None]:
    before = is_redacting()
    if is_asked:
        set_redacting(True)
    try:
        yield
    finally:
        if is_asked:
            set_redacting(before)


def _reported(kind: RunKind, target: Target, flags: Mapping[str, Any]) -> Report:
    if flags.get("report"):
        withdraw_report(Path(flags["report"]))
    with _redacting(bool(flags.get("redact"))):
        report = run(kind, target, flags)
    if flags.get("report"):
        write_report(report, Path(flags["report"]))
    return report


def diff_target(base: str, new: str, flags: Mapping[str, Any]) -> Target:
    return target_of(new, flags, base=base, backends=[], suites=[INVARIANTS])


def run_options(kind: RunKind, flags: Mapping[str, Any], *models: str | None) -> RunOptions:
    if flags.get("report"):
        check_writable(Path(flags["report"]))
    folder = Path(flags.get("repro_dir") or default_repro_folder(models))
    if flags.get("repro_dir"):
        check_writable(folder / "repro.json")
    return RunOptions(kind, project_policy(Path.cwd()), folder)


def run_target(
    runner: Runner, target: Target, planner: Planner | None = None, watcher: Watcher | None = None
) -> Report:
    read_inputs(runner.add(target, planner).session)
    jobs, done = runner.jobs(), list[Job]()
    with watcher(runner, len(jobs), done) if watcher else nullcontext():
        runner.run(jobs, done.append)
        return Report._of(runner.report())


def run(kind: RunKind, target: Target, flags: Mapping[str, Any], watcher: Watcher | None = None) -> Report:
    with Runner(run_options(kind, flags, target.model, target.base)) as runner:
        return run_target(runner, target, watcher=watcher)
