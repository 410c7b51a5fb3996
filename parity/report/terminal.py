"""A report for the terminal: each model's matrix, its errors in full, and a line for each warning."""

import click

from parity.report.brief import warning_lines, what_was_proven
from parity.report.change_text import change_rows
from parity.report.finding_text import finding_block, headline, labelled
from parity.report.scan_text import place_rows
from parity.report.schema import ModelReport, Report
from parity.report.summary import cell_text, matrix, model_facts, not_run_text, totals, waiver_notes
from parity.text import visible

_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow", "not-run": "yellow", "error": "red"}


def _coloured(text: str, status: str) -> str:
    return click.style(text, fg=_COLOURS[status]) if status in _COLOURS else text


def _matrix(model: ModelReport) -> list[str]:
    backends, rows = matrix(model)
    table = [[(name, "") for name in ("suite", *map(visible, backends))]]
    for suite, cells in rows.items():
        results = [(cell_text(cell), cell.status if cell else "") for cell in cells]
        table.append([(visible(suite).replace("::", ":"), ""), *results])
    lines = ["  "] * len(table)
    for column in zip(*table, strict=True):
        width = max(len(text) for text, _ in column) + 3
        for at, (text, status) in enumerate(column):
            lines[at] += _coloured(text, status) + " " * (width - len(text))
    return [line.rstrip() for line in lines]


def _model(report: Report, model: ModelReport, verbose: bool) -> list[str]:
    name = click.style(visible(model.name), bold=True)
    lines = [f"{_coloured(model.verdict.upper(), model.verdict)}  {name}"]
    if model.backends:
        lines += [*_matrix(model), "", *labelled(model_facts(model))]
    if model.changes:
        rows = [row for each in model.changes for row in change_rows(each)]
        lines += ["", "  changed since the baseline:", *labelled(rows)]
    findings = report.findings_of(model.name)
    brief = [finding for finding in findings if not (verbose or finding.blocks or finding.is_open)]
    short = [f"  waived: {headline(each)}" for each in brief if each.waiver]
    short += [f"  warning: {line}" for line in warning_lines([each for each in brief if not each.waiver])]
    lines += ["", *short] if short else []
    for finding in findings:
        if finding not in brief:
            first, *rest = finding_block(finding, place_rows(model, finding))
            lines += ["", _coloured(first, finding.severity), *rest]
    if model.verdict == "pass":
        lines += ["", *labelled(what_was_proven(report, model))]
    return [*lines, ""]


def render_terminal(report: Report, verbose: bool = False, colour: bool = False) -> str:
    lines = [line for model in report.models for line in _model(report, model, verbose)]
    for finding in report.findings:
        if report.model_of(finding) is None:
            lines += [*finding_block(finding), ""]
    lines += [f"{_coloured('not run', 'not-run')}: {not_run_text(entry)}" for entry in report.not_run]
    lines += waiver_notes(report)
    if report.reused:
        counts = ", ".join(f"{count:,} of {visible(name)}" for name, count in report.reused.items())
        lines.append(f"Cached answers to built-in probes were reused: {counts}. --no-cache asks again.")
    if any(each.changed and (each.blocks or each.is_open) for each in report.findings):
        lines.append(
            "With a saved report (--report), `parity accept` keeps a change and `parity fix` undoes it."
        )
    hidden = not verbose and any(not finding.blocks for finding in report.findings)
    hint = ". -v shows warnings in full" if hidden else ""
    lines.append(f"{_coloured(report.verdict.upper(), report.verdict)}: {totals(report)}{hint}")
    text = "\n".join(lines)
    return text if colour else click.unstyle(text)
