"""A report for the terminal. It opens with the verdict, the cause, the next command and one example."""

import click

from parity.report.brief import more_warnings, shown_warnings, what_was_proven
from parity.report.change_text import change_rows
from parity.report.finding_text import finding_block, labelled, short_line
from parity.report.problem import Problem
from parity.report.problems import problems_of, verdict_line, worst_first
from parity.report.scan_text import place_rows
from parity.report.schema import ModelReport, NotRun, Report
from parity.report.summary import (
    cell_text,
    data_facts,
    matrix,
    not_run_text,
    setup_facts,
    totals,
    waiver_notes,
)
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


def _problem(problem: Problem, model: ModelReport | None) -> list[str]:
    title = _coloured(f"{problem.severity}: {problem.summary}", problem.severity)
    return [title, *labelled(problem.rows(model))]


def _not_run(entries: list[NotRun]) -> list[str]:
    return [f"{_coloured('not run', 'not-run')}: {not_run_text(entry)}" for entry in entries]


def _changes(model: ModelReport) -> list[str]:
    rows = [row for each in model.changes for row in change_rows(each)]
    return ["  changed since the baseline:", *labelled(rows)] if rows else []


def _model(report: Report, model: ModelReport, verbose: bool, saved: str | None) -> list[list[str]]:
    """Returns the paragraphs about one model."""
    verdict, name = _coloured(model.verdict.upper(), model.verdict), visible(model.name)
    findings = report.findings_of(model.name)
    short = [f"  waived: {short_line(each)}" for each in findings if each.waiver]
    short += [f"  warning: {short_line(each)}" for each in shown_warnings(report, model)]
    paragraphs = [
        [f"{verdict}  {click.style(name, bold=True)}: {verdict_line(report, model)}"],
        *(_problem(each, model) for each in problems_of(report, model, saved)),
        _not_run([each for each in report.not_run if each.model == model.name]),
        labelled(what_was_proven(report, model)) if model.verdict == "pass" else [],
        [] if verbose else short,
        labelled(data_facts(model)) if model.backends else [],
        _changes(model) if verbose or report.kind == "diff" else [],
    ]
    if verbose:
        paragraphs += [_matrix(model), labelled(setup_facts(model))] if model.backends else []
        for finding in findings:
            first, *rest = finding_block(finding, place_rows(model, finding))
            paragraphs.append([_coloured(first, finding.severity), *rest])
    return paragraphs


def render_terminal(
    report: Report, verbose: bool = False, colour: bool = False, saved: str | None = None
) -> str:
    """`saved` is where the report was written, which the next command may need."""
    outside = [each for each in report.findings if report.model_of(each) is None]
    problems = [_problem(each, None) for each in problems_of(report, None)]
    paragraphs = [[f"{_coloured('FAIL', 'fail')}  your own parity tests"], *problems] if problems else []
    paragraphs += [each for model in worst_first(report) for each in _model(report, model, verbose, saved)]
    paragraphs += [finding_block(each) for each in outside if verbose]
    names = {model.name for model in report.models}
    end = _not_run([each for each in report.not_run if each.model not in names]) + waiver_notes(report)
    if report.reused and (verbose or report.verdict == "pass"):
        counts = ", ".join(f"{count:,} of {visible(name)}" for name, count in report.reused.items())
        end.append(f"Cached answers to built-in probes were reused: {counts}. --no-cache asks again.")
    hint = "" if verbose else f". -v shows the details{more_warnings(report)}"
    end.append(f"{_coloured(report.verdict.upper(), report.verdict)}: {totals(report)}{hint}")
    text = "\n\n".join("\n".join(each) for each in (*paragraphs, end) if each)
    return text if colour else click.unstyle(text)
