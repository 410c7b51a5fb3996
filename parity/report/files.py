"""Reads and writes reports. One that contradicts itself is refused."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from parity.errors import InputError
from parity.redaction import is_redacting, private
from parity.report.migration import with_counts
from parity.report.paths import as_stored_in, for_storing
from parity.report.redact import report_holds_text, stored_report_without_text
from parity.report.schema import SCHEMA_VERSION, Report, verdict_of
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
        report = with_counts(msgspec.convert(as_stored_in(document, path), Report))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a whole report: {private(error)}. {_RERUN}") from None
    if problem := _contradiction(report):
        raise InputError(f"{path} is inconsistent: {problem}. {_RERUN}")
    return stored_report_without_text(report) if is_redacting() else report


def _contradiction(report: Report) -> str | None:
    cells = [cell for model in report.models for cell in model.cells]
    if (verdict := verdict_of(report.findings, report.not_run, cells)) != report.verdict:
        return f"its verdict is {report.verdict}, and its contents give {verdict}"
    for model in report.models:
        findings = report.findings_of(model.name)
        if (verdict := report.verdict_for(model)) != model.verdict:
            return f"the verdict of {model.name} is {model.verdict}, and its contents give {verdict}"
        answered = {backend.name for backend in model.backends}
        for cell in model.cells:
            where = f"{cell.suite} on {cell.backend}"
            if not cell.counts.adds_up:
                return f"the counts of {where} do not add up"
            if cell.status == "fail" and not any(
                each.blocks and cell.suite in each.suites for each in findings
            ):
                return f"{where} failed, and no finding says why"
            if cell.status == "pass" and (
                cell.backend not in answered or sum(cell.operations.values()) != cell.cases
            ):
                return f"{where} passed, and its answers are not accounted for"
    if repeated := [
        name for name, count in Counter(model.name for model in report.models).items() if count > 1
    ]:
        return f"it lists {repeated[0]} twice"
    return None


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Report)}
