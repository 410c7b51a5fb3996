"""A report as an in-toto test-result statement, for teams that sign."""

from typing import Any

from parity.errors import InputError
from parity.models.files import PRESENT
from parity.report.schema import Report


def statement(report: Report, report_name: str, report_sha256: str) -> dict[str, Any]:
    several = len(report.models) > 1
    subjects = [
        {"name": f"{model.name}/{name}" if several else name, "digest": {"sha256": digest}}
        for model in report.models
        for name, digest in model.files.items()
        if digest != PRESENT
    ]
    if not subjects:
        raise InputError(
            f"{report_name} names no model file, so there is nothing to attest. Run the check again."
        )
    tests: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": []}
    for model in report.models:
        findings = report.findings_of(model.name)
        for cell in (each for each in model.cells if each.status != "not-applicable"):
            is_named = any(cell.suite in each.suites and cell.backend in each.backends for each in findings)
            passed = "warnedTests" if cell.refused or is_named or cell.has_only_counts else "passedTests"
            name = f"{model.name}/{cell.suite}/{cell.backend}" + " (token counts only)" * cell.has_only_counts
            tests[passed if cell.status == "pass" else "failedTests"].append(name)
    # The predicate has no word for a test that did not run, so an incomplete run has failed.
    is_warned = report.findings or any(cell.has_only_counts for each in report.models for cell in each.cells)
    result = "FAILED" if report.verdict != "pass" else "WARNED" if is_warned else "PASSED"
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": result,
            "configuration": [{"name": report_name, "digest": {"sha256": report_sha256}}],
            **tests,
        },
    }
