"""What a run leaves on GitHub Actions: a job summary, and one annotation for each cause."""

import os
from contextlib import suppress
from pathlib import Path

from parity.report.brief import has_own_line
from parity.report.finding import Finding
from parity.report.markdown import render_markdown
from parity.report.paths import for_showing
from parity.report.schema import Report
from parity.report.summary import not_run_text
from parity.text import visible


def annotation(level: str, title: str, lines: list[str]) -> str:
    def escaped(text: str) -> str:
        return visible(text).replace("%", "%25")

    title = escaped(title).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{'%0A'.join(map(escaped, lines))}"


def annotations(report: Report) -> list[str]:
    by_cause: dict[str, list[Finding]] = {}
    for finding in sorted(filter(has_own_line, report.findings), key=lambda each: not each.blocks):
        by_cause.setdefault(finding.cause, []).append(finding)
    commands = []
    for cause, findings in by_cause.items():
        lines = [f"{each.model}: {each.summary}" for each in findings if each.blocks == findings[0].blocks]
        level = "error" if findings[0].blocks else "warning"
        commands.append(annotation(level, f"parity: {cause}", [*lines, f"Fix: {findings[0].fix}"]))
    if report.not_run:
        commands.append(annotation("warning", "parity: not run", list(map(not_run_text, report.not_run))))
    return commands


def publish(report: Report) -> list[str]:
    """Appends the summary, and returns the lines to print. Does nothing elsewhere."""
    report = for_showing(report)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), Path(summary).open("a", encoding="utf-8") as file:
            file.write(render_markdown(report))
    return annotations(report) if os.environ.get("GITHUB_ACTIONS") == "true" else []
