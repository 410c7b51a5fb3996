"""What a run leaves on GitHub Actions: a job summary, and one annotation for each cause."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from parity.report.brief import shown_warnings
from parity.report.markdown import render_blocked, render_markdown, render_stopped
from parity.report.paths import for_showing, short_path
from parity.report.problems import problems_of
from parity.report.schema import Report
from parity.report.summary import not_run_text
from parity.text import visible


def annotation(level: str, title: str, lines: list[str]) -> str:
    def escaped(text: str) -> str:
        return visible(text).replace("%", "%25")

    title = escaped(title).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{'%0A'.join(map(escaped, lines))}"


def annotations(report: Report, saved: str | None = None) -> list[str]:
    """GitHub keeps ten errors of a step, so there is one for each cause, and none for its effects."""
    by_cause: dict[tuple[str, str], list[str]] = {}
    for model in (None, *report.models):
        for problem in problems_of(report, model, saved):
            first, level = problem.findings[0], "error" if problem.severity == "error" else "warning"
            lines = by_cause.setdefault((level, first.cause), [])
            lines += [f"{first.model}: {problem.summary}", *map(": ".join, problem.advice_rows())]
        for each in shown_warnings(report, model) if model else ():
            lines = by_cause.setdefault(("warning", each.cause), [])
            lines += [f"{each.model}: {each.summary}", f"fix: {each.fix}"]
    commands = [annotation(level, f"parity: {cause}", lines) for (level, cause), lines in by_cause.items()]
    if report.not_run:
        commands.append(annotation("warning", "parity: not run", list(map(not_run_text, report.not_run))))
    return commands


def _is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _append(text: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), Path(summary).open("a", encoding="utf-8") as file:
            file.write(text)


def publish(report: Report, saved: Path | None = None) -> list[str]:
    """Appends the summary, and returns the lines to print. Does nothing elsewhere."""
    report, shown_path = for_showing(report), short_path(saved) if saved else None
    if os.environ.get("GITHUB_STEP_SUMMARY"):
        _append(render_markdown(report, shown_path))
    return annotations(report, shown_path) if _is_on_github() else []


def publish_stopped(reason: str) -> list[str]:
    """A folder that cannot be read leaves no report, and the summary must still say what to do."""
    _append(render_stopped(reason))
    return [annotation("error", "parity: stopped", [reason])] if _is_on_github() else []


def publish_blocked(model: str, reasons: Sequence[str]) -> list[str]:
    """Puts the gate's refusal above the summary of the check, which may say that it passed."""
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), Path(summary).open("a+b") as file:
            file.seek(0)
            earlier = file.read()
            file.truncate(0)
            file.write(render_blocked(model, reasons).encode() + earlier)
    lines = [f"The release of {model} is blocked.", *reasons]
    return [annotation("error", "parity: gate", lines)] if _is_on_github() else []
