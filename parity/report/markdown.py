"""A report as Markdown, small enough for a job summary on GitHub. The details are one click away."""

import re
from collections.abc import Sequence

from parity.report.brief import shown_warnings, what_was_proven
from parity.report.change_text import change_rows
from parity.report.finding_text import Rows, finding_rows, headline, labelled, short_line
from parity.report.problems import problems_of, verdict_line, worst_first
from parity.report.scan_text import place_rows
from parity.report.schema import ModelReport, Report
from parity.report.summary import (
    cell_text,
    data_facts,
    matrix,
    not_run_text,
    setup_facts,
    totals,
    waiver_notes,
)
from parity.text import clipped, visible

MOST_BYTES = 900_000
"""GitHub drops a step's summary that is over 1 MiB."""
_MOST_REASONS = 10


def _code(text: str) -> str:
    """Returns a code span, in which nothing is markup, a link or a mention."""
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {clipped(text, 2000)} {ticks}"


def _cell(text: str) -> str:
    return _code(visible(text).replace("|", "\\u007c"))


def _fenced(rows: Rows) -> str:
    lines = labelled(rows, "")
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return "\n".join([f"{fence}text", *lines, fence]) if lines else ""


def _problems(report: Report, model: ModelReport | None, saved: str | None) -> list[str]:
    return [
        f"**{each.severity}** {_code(each.summary)}\n{_fenced(each.rows(model))}"
        for each in problems_of(report, model, saved)
    ]


def _first_screen(report: Report, model: ModelReport, saved: str | None) -> list[str]:
    warnings = [f"- warning: {_code(short_line(each))}" for each in shown_warnings(report, model)]
    return [
        f"## {_code(visible(model.name))}: {model.verdict}, {verdict_line(report, model)}",
        *_problems(report, model, saved),
        _fenced(what_was_proven(report, model)) if model.verdict == "pass" else "",
        "\n".join(warnings),
    ]


def _details(model: ModelReport) -> list[str]:
    backends, rows = matrix(model)
    table = [f"| Suite | {' | '.join(map(_cell, backends))} |", "|---" * (len(backends) + 1) + "|"]
    table += [f"| {_cell(suite)} | {' | '.join(map(cell_text, cells))} |" for suite, cells in rows.items()]
    changes = [row for each in model.changes for row in change_rows(each)]
    facts = data_facts(model) + setup_facts(model) + changes
    return [f"### {_code(visible(model.name))}", "\n".join(table), _fenced(facts)]


def render_blocked(model: str, reasons: Sequence[str]) -> str:
    lines = [f"- {_code(visible(each))}" for each in reasons[:_MOST_REASONS]]
    lines += ["- The log has more reasons."] if reasons[_MOST_REASONS:] else []
    return "\n".join([f"# The release of {_code(visible(model))} is blocked\n", *lines, "\n"])


def render_stopped(reason: str) -> str:
    return f"# Tokenizer parity: stopped\n\n- {_code(visible(reason))}\n\n"


def render_markdown(report: Report, saved: str | None = None) -> str:
    models = worst_first(report)
    blocks = [f"# Tokenizer parity: {report.verdict}", *_problems(report, None, saved)]
    not_run = [f"- Not run: {_code(not_run_text(entry))}" for entry in report.not_run]
    screens = [block for model in models for block in _first_screen(report, model, saved)]
    blocks += screens + not_run if report.verdict == "fail" else not_run + screens
    blocks += [f"- {_code(note)}" for note in waiver_notes(report)]
    blocks.append(f"<details><summary>Details: {totals(report)}</summary>")
    blocks += [block for model in models for block in _details(model)]
    for finding in sorted(report.findings, key=lambda each: not each.blocks):
        rows = [("model", visible(finding.model)), *finding_rows(finding)]
        rows += [row for model in report.models for row in place_rows(model, finding)]
        blocks.append(f"**{finding.severity}** {_code(headline(finding))}\n\n{_fenced(rows)}")
    size = 0
    for count, block in enumerate(blocks):
        size += len(block.encode()) + 2
        if size > MOST_BYTES:
            blocks[count:] = ["The rest is left out for its size. See the JSON report."]
            break
    return "\n\n".join([*filter(None, blocks), "</details>"]) + "\n"
