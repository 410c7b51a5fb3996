"""Reads and writes reports. One that contradicts itself is refused."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.counting import Counts
from parity.errors import InputError
from parity.redaction import is_redacting, private
from parity.report.paths import as_stored_in, for_storing
from parity.report.redact import report_holds_text, stored_report_without_text
from parity.report.schema import SCHEMA_VERSION, Cell, ModelReport, Report, verdict_of
from parity.storage import check_version, is_stream, nested_too_deep, pretty_json, read_json, write_atomically

_RERUN = "Run the check again to write a new report."


def write_report(report: Report, path: Path) -> None:
    write_atomically(path, pretty_json(for_storing(report, path)), private=report_holds_text(report))


def withdraw_report(path: Path) -> None:
    """Removes an older report, so that a run which ends without one leaves no verdict at its path."""
    try:
        if is_stream(path) or b'"schema_version"' not in path.read_bytes():
            return
    except OSError:
        return
    try:
        path.unlink()
    except OSError as error:
        with suppress(OSError):  # The file may be writable though its folder is not.
            path.write_bytes(b"")
            return
        raise InputError(
            f"{path} holds an older report, and cannot be removed: {error.strerror}. Do not gate on it."
        ) from None


def read_report(path: Path) -> Report:
    """Where users' text is withheld, it is taken out of a report that holds some."""
    document = read_json(path, _RERUN)
    check_version(document, "schema_version", SCHEMA_VERSION, "report", path)
    if nested_too_deep(document):
        raise InputError(f"{path} is nested too deep to be a report. {_RERUN}")
    try:
        report = _with_counts(msgspec.convert(as_stored_in(document, path), Report))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a whole report: {private(error)}. {_RERUN}") from None
    if problem := _contradiction(report):
        raise InputError(f"{path} is inconsistent: {problem}. {_RERUN}")
    return stored_report_without_text(report) if is_redacting() else report


def _with_counts(report: Report) -> Report:
    """Works out the counts of a report that was written before cells had them."""
    if any(cell.counts.read for model in report.models for cell in model.cells):
        return report
    models = [replace(each, cells=[_counted(cell, each) for cell in each.cells]) for each in report.models]
    return replace(report, models=models)


def _counted(cell: Cell, model: ModelReport) -> Cell:
    differed = min(cell.differing, cell.cases)
    counts = Counts.of(cell.cases - differed, differed) + Counts.left_out(
        "a backend refuses it", cell.refused
    )
    # Those releases judged rows whose prompts they had not compared, and that shows nothing.
    shows_training = any(each.prompts or each.withheld for each in model.trained)
    is_trained = shows_training and "trained" in cell.operations and counts.covers_its_file
    return replace(cell, counts=counts, data="trained" if is_trained else None)


def _contradiction(report: Report) -> str | None:
    cells = [cell for model in report.models for cell in model.cells]
    if (verdict := verdict_of(report.findings, report.not_run, cells)) != report.verdict:
        return f"its verdict is {report.verdict}, and its contents give {verdict}"
    for model in report.models:
        if (verdict := report.verdict_for(model)) != model.verdict:
            return f"the verdict of {model.name} is {model.verdict}, and its contents give {verdict}"
        errors = [each for each in report.findings_of(model.name) if each.blocks]
        answered = {backend.name for backend in model.backends}
        for cell in model.cells:
            where = f"{cell.suite} on {cell.backend}"
            if not cell.counts.adds_up:
                return f"the counts of {where} do not add up"
            if cell.status == "fail" and not any(cell.suite in each.suites for each in errors):
                return f"{where} failed, and no finding says why"
            is_accounted_for = cell.backend in answered and sum(cell.operations.values()) == cell.cases
            if cell.status == "pass" and not is_accounted_for:
                return f"{where} passed, and its answers are not accounted for"
    times = Counter(model.name for model in report.models)
    return next((f"it lists {name} twice" for name in times if times[name] > 1), None)


def json_schema() -> dict[str, Any]:
    schema = msgspec.json.decode(msgspec.json.encode(msgspec.json.schema(Report)))  # It holds tuples.
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
