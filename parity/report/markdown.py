"""A report as Markdown, small enough for a job summary on GitHub."""

import re

from parity.report.change_text import change_rows
from parity.report.finding_text import finding_rows, headline, labelled
from parity.report.scan_text import place_rows
from parity.report.schema import ModelReport, Report
from parity.report.summary import cell_text, matrix, model_facts, not_run_text, totals, waiver_notes
from parity.text import clipped, visible

MOST_BYTES = 900_000
"""GitHub drops a step's summary that is over 1 MiB."""


def _code(text: str) -> str:
    """Returns a code span, in which nothing is markup, a link or a mention."""
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {clipped(text, 2000)} {ticks}"


def _cell(text: str) -> str:
    return _code(visible(text).replace("|", "\\u007c"))


def _fenced(lines: list[str]) -> str:
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return "\n".join([f"{fence}text", *lines, fence])


def _model(model: ModelReport) -> list[str]:
    backends, rows = matrix(model)
    table = [f"| Suite | {' | '.join(map(_cell, backends))} |", "|---" * (len(backends) + 1) + "|"]
    table += [f"| {_cell(suite)} | {' | '.join(map(cell_text, cells))} |" for suite, cells in rows.items()]
    facts = model_facts(model) + [row for each in model.changes for row in change_rows(each)]
    heading = f"## {_code(visible(model.name))}: {model.verdict}"
    return [heading, "\n".join(table), _fenced(labelled(facts, ""))]


def render_markdown(report: Report) -> str:
    blocks = [f"# Tokenizer parity: {report.verdict}", totals(report) + "."]
    blocks += [f"- Not run: {_code(not_run_text(entry))}" for entry in report.not_run]
    blocks += [f"- {_code(note)}" for note in waiver_notes(report)]
    blocks += [block for model in report.models for block in _model(model)]
    for finding in sorted(report.findings, key=lambda each: not each.blocks):
        rows = [("model", visible(finding.model)), *finding_rows(finding)]
        rows += [row for model in report.models for row in place_rows(model, finding)]
        blocks.append(f"**{finding.severity}** {_code(headline(finding))}\n\n{_fenced(labelled(rows, ''))}")
    size = 0
    for count, block in enumerate(blocks):
        size += len(block.encode()) + 2
        if size > MOST_BYTES:
            blocks[count:] = ["The rest is left out for its size. See the JSON report."]
            break
    return "\n\n".join(blocks) + "\n"
