"""The process that judges a training run's rows and writes its snapshot. It is given the job's folder."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.json import format as format_json
from msgspec.structs import replace

from parity.backends import Pool
from parity.backends.worker.collector import collect_seldom
from parity.callback.findings import findings_on
from parity.callback.handover import EARLIER, JOB, MODEL, ROWS, Found, Job
from parity.callback.resuming import changes_since, with_earlier_rows
from parity.cases import Chat, Mask
from parity.cases.contract import Contract
from parity.cases.trained_row import TrainedRow
from parity.compare.changes.harmless import why_harmless
from parity.compare.verdicts import Verdict, Violation
from parity.data import ReadOptions
from parity.data.datasets import read_all
from parity.engine.judging import verdicts_on
from parity.errors import ParityError
from parity.inputs.contract import contracts_of_rows
from parity.inputs.trained import KIND, open_trained
from parity.models.editing import ABSENT, FolderEdit
from parity.models.kind import POOLING
from parity.models.pipeline import Pipeline, as_written
from parity.redaction import private, redacting, set_redacting
from parity.run import Target, audits
from parity.run.baseline.kept_rows import keep, kept_for
from parity.run.baseline.origin import origin_of
from parity.run.baseline.recording import (
    REPLACED_TEMPLATES,
    record,
    stand_in_lines,
    trained_lines,
    without_folders,
)
from parity.run.baseline.snapshot_file import (
    Answered,
    Described,
    Line,
    Origin,
    Part,
    Snapshot,
    read_snapshot,
    write_snapshot,
)
from parity.run.rows.streaming import start_backends
from parity.run.session import Session
from parity.storage import digest

_SET_BY_EACH_CALL = ("truncation", "padding")
_NAMES = ("model_type", "model_name", "tokenizer_class")
"""These keys of config.json can pick a tokenizer's class."""
_SUITE = "trained:batches"


def record_job(folder: Path, pool: Pool, suites: list[str] | None = None) -> list[Found]:
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    # With the default backends, vLLM would be started to tell its context length.
    target = Target(
        model=str(folder / MODEL), backends=[], suites=suites, trust_remote_code=job.runs_own_code
    )
    start_backends(saved := Session(target, pool), [target.reference])
    served = _as_it_lived(saved)
    trained = served if job.template is None else _with_template(served, job.template)
    rows, changes = _rows(served, folder / ROWS) if (folder / ROWS).stat().st_size else [], []
    earlier = read_snapshot(folder / EARLIER) if (folder / EARLIER).exists() else None
    if earlier is not None:
        shown = rows if job.shows_all_arguments else []
        contract = Contract.joined(contracts_of_rows(trained.sides.inspected_for("trained"), shown))
        stand_ins = stand_in_lines(trained, _SUITE, shown)
        changes = changes_since(
            earlier, trained.sides.inspected(), stand_ins, contract, shown, job.shows_all_kinds, job.mixed
        )
    rows = [replace(row, run_faults=_untrained_in(row, job) | {key: [] for key in changes}) for row in rows]
    if not job.is_first_step:
        _write(job, served, trained, rows, earlier)
    if job.saves_template:
        served, job = trained, replace(job, template=None)
    as_served = Session(replace(served.target, served_as=job.served_as), pool) if job.served_as else served
    with redacting(job.withholds_findings, show_text=True):
        return findings_on(as_served, rows, job)


def _untrained_in(row: TrainedRow, job: Job) -> dict[str, list[int]]:
    """A token needs its input row if the model reads it, and its output row if the model must write it."""
    written = {token for start, stop in row.trained for token in row.ids[max(start, 1) : stop]}
    found = {
        key: sorted((written if key.startswith("output") else set(row.ids)).intersection(tokens))
        for key, tokens in job.untrained.items()
    }
    return {key: tokens for key, tokens in found.items() if tokens}


def _write(
    job: Job, served: Session, trained: Session, rows: list[TrainedRow], earlier: Snapshot | None
) -> None:
    recorded = record(trained, trained.suites.names())
    if trained is not served:
        recorded = _letting_own_template_pass(recorded, served)
    # A live tokenizer has no file that could be read as written.
    lines: list[Line] = [
        replace(line, written_digests={}) if isinstance(line, Described) else line
        for line in recorded.lines
        if not (isinstance(line, Part) and line.as_written)
    ]
    origin = Origin("callback", shape=origin_of(served).shape, cut=job.cut)
    header = replace(recorded.header, model=without_folders(job.model), origin=origin)
    if rows:
        places = [f"the batches of {job.trainer}, row {number}" for number in range(1, len(rows) + 1)]
        if not job.redact:
            with_text = trained_lines(served, _SUITE, rows, places, withhold=False)
            kept = [*lines, *with_text]
            kept = with_earlier_rows(kept, kept_for(earlier) or earlier, with_text=True) if earlier else kept
            header = replace(header, kept_rows=keep(Snapshot(header, kept)))
        withheld = trained_lines(served, _SUITE, rows, places, withhold=True)
        if trained is not served:  # Either template may be shipped, and the text is needed to judge each.
            others = trained_lines(trained, _SUITE, rows, places, withhold=True)
            pairs = zip(withheld, others, strict=True)
            withheld = [
                replace(line, with_trainers_template=other.row, contract=other.contract)
                for line, other in pairs
            ]
        lines += [*withheld, *stand_in_lines(trained, _SUITE, rows)]
    lines = with_earlier_rows(lines, earlier) if earlier else lines
    write_snapshot(Snapshot(header, lines), Path(job.snapshot))


def _rows(session: Session, path: Path) -> list[TrainedRow]:
    read = read_all(open_trained([str(path)], ReadOptions(), is_pooling=session.files.kind() in POOLING))
    if read.bad_lines.count:
        raise ParityError(f"a row of the batches cannot be recorded: {read.bad_lines.first[0].problem}")
    if session.files.model.modules():  # sentence-transformers showed which text it tokenized.
        return read.items
    # Nobody named these columns as the source. A script may have put them into a prompt of its own.
    verdicts = verdicts_on(session.sides.inspected_for("trained"), KIND, read.items)
    judged = zip(read.items, verdicts, strict=True)
    return [replace(row, source=None) if any(map(_is_another_text, each)) else row for row, each in judged]


def _is_another_text(verdict: Verdict) -> bool:
    return isinstance(verdict, Violation) and verdict.key == "other-text"


def _edited(session: Session, edit: FolderEdit) -> Session:
    copy = edit.apply(session.files.model, session.pool.new_folder())
    return Session(replace(session.target, model=str(copy.folder)), session.pool)


def _parsed(folder: Path) -> Pipeline | None:
    """Without its indentation, the file is what `tokenizers` gives the worker, so it is parsed only once."""
    with suppress(OSError, ValueError, LookupError):
        content = (folder / "tokenizer.json").read_bytes()
        return Pipeline.parse(format_json(content, indent=-1).decode())
    return None


def _runs_as_saved(session: Session) -> bool:
    # Training may be waiting. The file is parsed while transformers loads, and built only if the two differ.
    parsed, built = _parsed(session.files.model.folder), session.sides.inspected().pipeline
    if built is None or (parsed and parsed.digests == built.digests):
        return True
    if (saved := as_written(session.files.model)) is None:
        return True
    differing = (part for part in built.differing_parts(saved) if part not in _SET_BY_EACH_CALL)
    return all(why_harmless(part, built, saved) for part in differing)


def _as_it_lived(saved: Session) -> Session:
    """tokenizer.json holds the live pipeline. A class may rebuild it on loading, and so undo an edit."""
    if _runs_as_saved(saved):
        return saved
    config = saved.pool.new_folder() / "config.json"
    settings = saved.files.model.settings("config.json")
    config.write_bytes(msgspec.json.encode({key: settings[key] for key in settings if key not in _NAMES}))
    facts = saved.sides.inspected().facts
    options: dict[str, Any] = {name: value for name, value in facts.options.items() if value is not None}
    types = ["token_type_ids"] if facts.gives_token_types else []
    options["model_input_names"] = ["input_ids", *types, "attention_mask"]
    plain = FolderEdit.setting(
        **options, tokenizer_class="PreTrainedTokenizerFast", auto_map=ABSENT, fix_mistral_regex=ABSENT
    )
    as_written_only = _edited(saved, FolderEdit((("config.json", config),), plain.settings))
    if not _runs_as_saved(as_written_only):
        raise ParityError("transformers does not load a saved copy of this tokenizer as it was in training")
    return as_written_only


def _with_template(session: Session, template: str) -> Session:
    file = session.pool.new_folder() / "chat_template.jinja"
    file.write_text(template, encoding="utf-8")
    return _edited(session, FolderEdit(((file.name, file),)))


def _letting_own_template_pass(recorded: Snapshot, served: Session) -> Snapshot:
    """The tokenizer's own template may be shipped in place of the trainer's, if it gives the same prompts.

    Such a template is made to mark and end an example otherwise, so only plain prompts are recorded. The
    trained rows show whether the two differ on the user's own chats, tools included.
    """
    own = served.sides.inspected()
    broken = {*recorded.described.broken_invariants, *audits.broken_rules(own)}
    digests = recorded.described.digests | {REPLACED_TEMPLATES: digest(own.facts.chat_templates)}
    described = replace(recorded.described, digests=digests, broken_invariants=sorted(broken))
    lines = [described if isinstance(line, Described) else line for line in recorded.lines]
    return Snapshot(recorded.header, [line for line in lines if not _is_more_than_a_prompt(line)])


def _is_more_than_a_prompt(line: Line) -> bool:
    case = line.case if isinstance(line, Answered) else None
    if isinstance(case, Chat):
        return bool(case.tools) or not case.add_generation_prompt
    return isinstance(case, Mask)


def main(folder: Path) -> None:
    try:
        set_redacting(msgspec.json.decode((folder / JOB).read_bytes(), type=Job).redact)
        with Pool() as pool:
            found = record_job(folder, pool)
        sys.stdout.buffer.write(b"\n" + msgspec.json.encode(found))
    except ParityError as error:
        sys.exit(str(error))
    except BaseException as error:  # A Rust panic is no Exception, and may quote a row.
        sys.exit(f"{type(error).__name__}: {private(error)}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    collect_seldom()
    main(Path(sys.argv[1]))
