"""A report as one self-contained page, with no script."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from parity import text
from parity.cases.example import Example
from parity.report import brief, change_text, finding_text, problems, scan_text, summary, trained_text
from parity.report.alignment import Column, align, window
from parity.report.finding import Finding
from parity.report.schema import ModelReport, Report

_MOST_TOKENS = 120


def _columns(example: Example, is_short: bool = False) -> tuple[int, list[Column], int] | None:
    """Returns the aligned tokens, with how many are left out before and after."""
    if len(example.sides) != 2 or any(side.ids is None for side in example.sides):
        return None
    left, right = example.sides
    columns = align(
        left, trained_text.as_long_as_prompt(right, left) if trained_text.trained_side(example) else right
    )
    most = _MOST_TOKENS if len(columns) <= _MOST_TOKENS // 2 else 30
    start, shown = window(columns, 4, 10) if is_short else window(columns, 12, most)
    return start, shown, len(columns) - start - len(shown)


def render_html(report: Report, saved: str | None = None) -> str:
    return _render(report=report, is_page=True, saved=saved)


def render_fragment(shown: Report | Finding) -> str:
    """Returns a report or one finding without the page around it, for a notebook."""
    return _render(
        report=shown if isinstance(shown, Report) else None, finding=shown, is_page=False, saved=None
    )


def _render(**shown: object) -> str:
    environment = SandboxedEnvironment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source, style = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html.jinja", "page.css")
    )
    return environment.from_string(source).render(
        **shown,
        style=Markup(style),
        summary=summary,
        brief=brief,
        problems=problems,
        text=text,
        words=finding_text,
        scans=scan_text,
        trained=trained_text,
        changes=change_text,
        when_and_by_what=_when_and_by_what,
        record_rows=_record_rows,
        columns_of=_columns,
    )


def _when_and_by_what(report: Report) -> str:
    when = "on a date that this report does not hold"
    with suppress(KeyError, ValueError, OverflowError, OSError):
        when = f"on {datetime.fromtimestamp(report.timings['finished'], UTC):%Y-%m-%d at %H:%M} UTC"
    environment = report.environment
    packages = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    return text.visible(
        f"Checked {when}, with {packages} and Python {environment.python} on {environment.platform}"
    )


def _record_rows(report: Report, model: ModelReport) -> list[tuple[str, str]]:
    """What makes a page the record of a release: which bytes were checked, how, and what was accepted."""

    def digests(prefix: str, by_name: dict[str, str]) -> list[tuple[str, str]]:
        return [(prefix + name, f"sha256 {digest}") for name, digest in by_name.items()]

    flags, baseline = model.serve_args, model.baseline
    revision = f" at {baseline.revision}" if baseline and baseline.revision else ""
    rows = [
        ("revision", model.revision or "none, since it is a folder and no hub model"),
        *digests("", model.files),
        ("serve flags", shlex.join(flags.words()) if flags else "none"),
        *digests("file of ", flags.files if flags else {}),
        ("options", f"tokenizer mode {model.tokenizer_mode}, depth {model.depth}, seed {model.seed}"),
        *([("template arguments", text.as_json(model.template_kwargs))] if model.template_kwargs else []),
        ("baseline", summary.baseline_text(model) + revision),
        *digests("its ", baseline.files if baseline else {}),
    ]
    for finding in report.findings_of(model.name):
        if waiver := finding.waiver:
            what = change_text.one_line(report, finding)
            until = f", until {waiver.expires}" if waiver.expires else ""
            rows.append(("accepted", f"{what} ({finding.id}{until}): {waiver.reason}"))
    return [(label, text.visible(value)) for label, value in rows]
