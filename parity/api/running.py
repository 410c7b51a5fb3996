"""`check`, `scan`, `diff` and `record`."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from parity.api.report import Report, StrPath
from parity.backends import Pool
from parity.cases.suites import INVARIANTS
from parity.data.discovery import KINDS, Kind
from parity.data.given_rows import as_files
from parity.engine.corpus import Progress
from parity.errors import InputError, ParityError
from parity.gate import project_policy
from parity.names import did_you_mean
from parity.redaction import is_redacting, redacting, traceback_of
from parity.repair.preview import with_repairs
from parity.report import write_report
from parity.report.files import withdraw_report
from parity.report.schema import RunKind
from parity.run import Runner, RunOptions, Target
from parity.run.baseline.saving import save_snapshot
from parity.run.check import read_inputs
from parity.run.options import TABLE_KEYS, target_of
from parity.run.plan import Planner
from parity.run.repro_file import default_repro_folder
from parity.run.rows.streaming import ScanOptions
from parity.run.runner import Job
from parity.run.scan import scan_report
from parity.run.session import Session
from parity.run.training import TRAINING_KINDS, are_requests
from parity.storage import check_writable

Files = StrPath | Iterable[Any] | None
"""A file, a folder or a glob, several of those, or rows, such as a `datasets.Dataset`."""
_DATA = (*KINDS, "files")
Watcher = Callable[[Runner, int, list[Job]], AbstractContextManager[object]]
"""Is told the runner, the number of cells and the list of those that are done, for as long as they run."""


class _PrivacyOptions(TypedDict, total=False):
    redact: bool
    show_text: bool


class _ModelOptions(_PrivacyOptions, total=False):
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
    max_length: int
    truncation_mode: Literal["keep_start", "keep_end"]


class _OutputOptions(_PrivacyOptions, total=False):
    report: StrPath
    repro_dir: StrPath
    warnings_as_errors: bool


class CheckOptions(_ModelOptions, _OutputOptions, total=False):
    tokenizer_mode: str
    sglang_args: str | Sequence[str]
    template_kwargs: Mapping[str, Any]
    served_model_name: str
    generate: bool
    apis: Sequence[Literal["chat", "responses", "messages"]]
    requests: Files
    rollouts: Files
    no_cache: bool


class ScanCallOptions(CheckOptions, total=False):
    backends: Sequence[str]
    serve_args: str | Sequence[str]
    chats: Files
    against: StrPath
    workers: int
    restart: bool
    ray: str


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
    """Checks that every backend tokenizes a model as transformers does, and as training did.

    The arguments are the flags of `parity check`. A mismatch is the report's verdict, and raises nothing.
    """
    named = {"backends": backends, "base": base, "against": against, "serve_args": serve_args, "chats": chats}
    with _call(CheckOptions, options, **named) as flags:
        return _saved(run("check", target_of(os.fspath(model), flags), flags), flags)


def scan(
    model: StrPath, files: Files = None, read_as: Kind | None = None, **options: Unpack[ScanCallOptions]
) -> Report:
    """Checks every row of a corpus of any size. The arguments are those of `parity scan`."""
    with _call(ScanCallOptions, options, files=files) as flags:
        if read_as not in (None, *KINDS):
            raise InputError(f"`read_as` is not a known kind of data. Use one of {', '.join(KINDS)}.")
        if not isinstance(workers := flags.get("workers", 1), int) or workers < 1:
            raise InputError("`workers` must be a whole number, 1 or more.")
        for name in {"suites", "depth", "seed"}.intersection(flags):
            raise InputError(f"A scan runs no built-in suite. Leave out `{name}`.")
        say = logging.getLogger("parity").info
        report = run_scan(os.fspath(model), flags["files"] or (), read_as, flags, lambda *_: None, say)
        return _saved(report, flags)


def diff(base: StrPath, new: StrPath, **options: Unpack[DiffOptions]) -> Report:
    """Tells whether a tokenizer changed in behaviour. `report.models[0].changes` lists what changed."""
    with _call(DiffOptions, options) as flags:
        return _saved(run("diff", diff_target(os.fspath(base), os.fspath(new), flags), flags), flags)


def record(model: StrPath, path: StrPath, **options: Unpack[RecordOptions]) -> None:
    """Saves how a model tokenizes here, for `check(against=path)`. Notes go to the logger `parity`."""
    with _call(RecordOptions, options) as flags, Pool() as pool:
        session = Session(target_of(os.fspath(model), flags), pool)
        of_text = {name: bool(flags.get(name)) for name in ("keep_text", "withhold_text")}
        save_snapshot(session, Path(path), logging.getLogger("parity").warning, **of_text)


def _as_flags(options: Mapping[str, Any]) -> dict[str, Any]:
    """Spells paths as text, and one name as a list of one, as the command line gives them."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    flags = {name: value if name in _DATA else plain(value) for name, value in options.items()}
    alone = [name for name in ("backends", "suites", "apis") if isinstance(flags.get(name), str)]
    return flags | {name: [flags[name]] for name in alone}


@contextmanager
def _call(kind: Any, options: Mapping[str, Any], **named: Any) -> Iterator[dict[str, Any]]:
    """Yields a call's flags. Its choice about users' text, and the files of its rows, last for the block."""
    for name in options.keys() - kind.__annotations__:
        raise InputError(f"There is no option {name!r}.{did_you_mean(name, kind.__annotations__)}")
    flags = _as_flags({**options, **named})
    if flags.get("report"):
        withdraw_report(Path(flags["report"]))
    with redacting(bool(flags.get("redact")), bool(flags.get("show_text"))), ExitStack() as cleanup:
        for name in (each for each in _DATA if flags.get(each) is not None):
            flags[name] = as_files(flags[name], name, cleanup)
        try:
            yield flags
        except Exception as error:
            if isinstance(error, ParityError) or not is_redacting():
                raise
            raise ParityError(f"This is a fault in tokenizer-parity.\n{traceback_of(error)}") from None


def _saved(report: Report, flags: Mapping[str, Any]) -> Report:
    if flags.get("report"):
        write_report(report, Path(flags["report"]))
    return report


def diff_target(base: str, new: str, flags: Mapping[str, Any]) -> Target:
    return target_of(new, flags, base=base, backends=[], suites=[INVARIANTS])


def run_options(
    kind: RunKind, flags: Mapping[str, Any], *models: str | None, cache: bool = False
) -> RunOptions:
    if flags.get("report"):
        check_writable(Path(flags["report"]))
    folder = Path(flags.get("repro_dir") or default_repro_folder(models))
    if flags.get("repro_dir"):
        check_writable(folder / "repro.json")
    return RunOptions(kind, project_policy(Path.cwd()), folder, cache=cache)


def run_target(
    runner: Runner, target: Target, planner: Planner | None = None, watcher: Watcher | None = None
) -> Report:
    read_inputs(runner.add(target, planner).session)
    jobs, done = runner.jobs(), list[Job]()
    with watcher(runner, len(jobs), done) if watcher else nullcontext():
        runner.run(jobs, done.append)
        return Report._of(runner.report())


def run(kind: RunKind, target: Target, flags: Mapping[str, Any], watcher: Watcher | None = None) -> Report:
    cache = kind == "check" and not flags.get("no_cache")
    with Runner(run_options(kind, flags, target.model, target.base, cache=cache)) as runner:
        return with_repairs(run_target(runner, target, watcher=watcher), runner)


def run_scan(
    model: str,
    files: Sequence[str],
    read_as: Kind | None,
    flags: dict[str, Any],
    progress: Progress,
    say: Callable[[str], None],
) -> Report:
    if (ray := flags.get("ray")) is not None:
        from parity.engine.cluster import check_address

        check_address(ray)
    kind = _name_the_data(files, read_as, flags)
    target, cache = target_of(model, flags), not flags.get("no_cache")
    options = ScanOptions(
        flags.get("workers"), ray, cache, bool(flags.get("restart")), progress=progress, say=say
    )
    with Runner(run_options("scan", flags, model)) as runner:
        return Report._of(scan_report(runner, target, kind, options))


def _name_the_data(files: Sequence[str], read_as: str | None, flags: dict[str, Any]) -> Kind | None:
    """Leaves all the files under the flag of one kind of data. Gives that kind, if it was said."""
    named = {kind for kind in KINDS if flags.get(kind) or kind == read_as}
    beside = named.difference(TRAINING_KINDS)
    if beside == {"requests"} or (named and not (beside or read_as) and are_requests(files, flags)):
        flags["requests"] = (*(flags.get("requests") or ()), *files)
        if flags["requests"]:
            return "requests"
    if len(named) > 1:
        raise InputError("A scan reads one kind of data. Run one for each kind.")
    sources = (*(name for kind in KINDS for name in flags.get(kind) or ()), *files)
    if not sources:
        raise InputError("There is nothing to scan. Name a file, a folder or a glob, or - for stdin.")
    if not named and any(flags.get(key) for key in (*TABLE_KEYS, "route")):
        named = {"table"}
    kind = next(iter(named), None)
    flags[kind or "table"] = sources
    return kind
