"""The process that turns a training run's job into a snapshot. Its one argument is the job's folder."""

import shutil
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from parity.backends import Pool
from parity.callback.job import JOB, MODEL, ROWS, Job
from parity.cases import Mask
from parity.compare.changes.harmless import why_harmless
from parity.data import ReadOptions
from parity.errors import ParityError
from parity.models.editing import ABSENT, FolderEdit
from parity.models.pipeline import as_written
from parity.redaction import private, set_redacting
from parity.run import Target
from parity.run.baseline.recording import REPLACED_TEMPLATES, record, trained_lines
from parity.run.baseline.snapshot_file import Answered, Described, Line, Part, Snapshot, write_snapshot
from parity.run.session import Session
from parity.run.trained import TrainedRows
from parity.storage import digest
from parity.trained.reading import read_trained

_SET_BY_EACH_CALL = ("truncation", "padding")


def record_job(folder: Path, pool: Pool, suites: list[str] | None = None) -> None:
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    target = Target(model=str(folder / MODEL), suites=suites, trust_remote_code=job.runs_own_code)
    served = _as_it_lived(Session(target, pool))
    trained = served
    if job.template is not None:
        (folder / "template").write_text(job.template, encoding="utf-8")
        trained = _edited(served, FolderEdit((("chat_template.jinja", folder / "template"),)))
    recorded = record(trained, trained.suite_names())
    replaced = None if job.template is None else digest(served.inspected().facts.chat_templates)
    lines = [_without_files(line, replaced) for line in recorded.lines if _concerns_the_release(line, job)]
    if (folder / ROWS).stat().st_size:
        lines += trained_lines(served, "trained:batches", _rows(folder / ROWS, job.trainer), job.redact)
    write_snapshot(Snapshot(replace(recorded.header, model=job.model), lines), Path(job.snapshot))


def _rows(path: Path, trainer: str) -> TrainedRows:
    read = read_trained([str(path)], ReadOptions())
    if read.bad_lines.count:
        raise ParityError(f"a row of the batches cannot be recorded: {read.bad_lines.first[0].problem}")
    places = [f"the batches of {trainer}, row {number}" for number in range(1, len(read.items) + 1)]
    return TrainedRows(trainer, read.items, places)


def _edited(session: Session, edit: FolderEdit) -> Session:
    copy = edit.apply(session.model, session.pool.new_folder())
    return Session(replace(session.target, model=str(copy.folder)), session.pool)


def _runs_as_saved(session: Session) -> bool:
    built, saved = session.inspected().pipeline, as_written(session.model)
    if built is None or saved is None:
        return True
    differing = (part for part in built.differing_parts(saved) if part not in _SET_BY_EACH_CALL)
    return all(why_harmless(part, built, saved) for part in differing)


def _as_it_lived(saved: Session) -> Session:
    """tokenizer.json holds the live pipeline. A class may rebuild it on loading, and so undo an edit."""
    if _runs_as_saved(saved):
        return saved
    config = saved.pool.new_folder() / "config.json"
    config.write_bytes(msgspec.json.encode(_without_names(saved.model.settings("config.json"))))
    options = {name: value for name, value in saved.inspected().facts.options.items() if value is not None}
    plain = FolderEdit.setting(
        **options, tokenizer_class="PreTrainedTokenizerFast", auto_map=ABSENT, fix_mistral_regex=ABSENT
    )
    as_written_only = _edited(saved, FolderEdit((("config.json", config),), plain.settings))
    if not _runs_as_saved(as_written_only):
        raise ParityError("transformers does not load a saved copy of this tokenizer as it was in training")
    return as_written_only


def _without_names(config: dict[str, object]) -> dict[str, object]:
    """These keys can pick a tokenizer's class."""
    return {
        key: value
        for key, value in config.items()
        if key not in ("model_type", "model_name", "tokenizer_class")
    }


def _concerns_the_release(line: Line, job: Job) -> bool:
    """A live tokenizer has no file, and the marks of a trainer's own template concern only that trainer."""
    if isinstance(line, Answered):
        return job.template is None or not isinstance(line.case, Mask)
    return not (isinstance(line, Part) and line.as_written)


def _without_files(line: Line, replaced_templates: str | None) -> Line:
    if not isinstance(line, Described):
        return line
    more = {REPLACED_TEMPLATES: replaced_templates} if replaced_templates else {}
    return replace(line, written_digests={}, digests=line.digests | more)


def main(folder: Path) -> None:
    try:
        set_redacting(msgspec.json.decode((folder / JOB).read_bytes(), type=Job).redact)
        with Pool() as pool:
            record_job(folder, pool)
    except ParityError as error:
        sys.exit(str(error))
    except BaseException as error:  # A Rust panic is no Exception, and may quote a row.
        sys.exit(f"{type(error).__name__}: {private(error)}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
