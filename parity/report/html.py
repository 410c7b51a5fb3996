"""A report as one self-contained page, with no script."""

from importlib.resources import files

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from parity import text
from parity.cases.witness import Witness
from parity.report import change_text, finding_text, record_text, scan_text, summary, trained_text
from parity.report.alignment import Column, align, window
from parity.report.finding import Finding
from parity.report.schema import Report

_MOST_TOKENS = 120


def _columns(witness: Witness) -> tuple[int, list[Column], int] | None:
    """Returns the aligned tokens, with how many are left out before and after."""
    if len(witness.sides) != 2 or any(side.ids is None for side in witness.sides):
        return None
    left, right = witness.sides
    columns = align(
        left, trained_text.as_long_as_prompt(right, left) if trained_text.trained_side(witness) else right
    )
    start, shown = window(columns, 12, _MOST_TOKENS if len(columns) <= _MOST_TOKENS // 2 else 30)
    return start, shown, len(columns) - start - len(shown)


def render_html(report: Report) -> str:
    return _render(report=report, is_page=True)


def render_fragment(report: Report) -> str:
    """Returns the page's content alone, for a notebook."""
    return _render(report=report, is_page=False)


def render_finding(finding: Finding) -> str:
    return _render(report=None, finding=finding, is_page=False)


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
        text=text,
        words=finding_text,
        scans=scan_text,
        trained=trained_text,
        changes=change_text,
        record=record_text,
        columns_of=_columns,
    )
