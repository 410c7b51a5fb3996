"""The changes since the baseline, as every view lists them."""

from collections.abc import Sequence

from parity.compare.changes.listing import SETTING, TEMPLATES, Change
from parity.models.pipeline import stage_name
from parity.report.finding import Finding
from parity.report.schema import Report
from parity.sequences import first_difference
from parity.text import clipped, plural, quoted, visible

_LINES_IN_A_TERMINAL, _DIFF_LINES_IN_A_TERMINAL = 10, 24
_WIDTH = 160
_LINES_IN_A_SENTENCE = 3


def change_title(change: Change) -> str:
    if change.part == TEMPLATES:
        return "chat template"
    is_setting = change.part.startswith(SETTING)
    return visible(change.part.removeprefix(SETTING) if is_setting else stage_name(change.part))


def _cut_to_width(lines: Sequence[str], is_diff: bool) -> list[str]:
    """Many templates are one long line, so a long pair of lines is shown around its first difference."""
    removed, added = (next((each for each in lines[2:] if each[:1] == sign), "") for sign in "-+")
    at = first_difference(removed[1:], added[1:]) if is_diff else 0
    return [
        visible(each[:1] + clipped(each[1:], _WIDTH, at if each in (removed, added) else 0)) for each in lines
    ]


def change_rows(change: Change) -> list[tuple[str, str]]:
    """Returns labelled lines for a terminal. A long list is cut."""
    is_diff = change.part == TEMPLATES
    most = _DIFF_LINES_IN_A_TERMINAL if is_diff else _LINES_IN_A_TERMINAL
    lines = _cut_to_width(change.lines[:most], is_diff)
    if more := len(change.lines[most:]):
        lines.append(f"and {more:,} more, which `parity report --format html` lists")
    # No line may start with the model's own text, which a CI runner could take for a command.
    rows = [(change_title(change), lines[0]), *(("…", each) for each in lines[1:])] if lines else []
    if change.before is not None and change.after is not None:
        at = first_difference(change.before, change.after)
        chats = {"a chat before": change.before, "a chat now": change.after}
        rows += [(label, quoted(chat, 240, at)) for label, chat in chats.items()]
    return rows


def one_line(report: Report, finding: Finding) -> str:
    """Says in one safe line what a finding is, with the change behind it if there is one."""
    changes = [each for model in report.models if model.name == finding.model for each in model.changes]
    said = [f"{change_title(each)}: {in_short(each)}" for each in changes if each.part in finding.changed]
    return visible(clipped(f"{finding.cause}: {'; '.join(said) or finding.summary}", 300))


def in_short(change: Change) -> str:
    if change.part == TEMPLATES and change.lines[:1] and change.lines[0].startswith("---"):
        added, removed = (sum(each[:1] == sign for each in change.lines[2:]) for sign in "+-")
        return f"{plural(added, 'line')} added, {removed:,} removed"
    more = len(change.lines[_LINES_IN_A_SENTENCE:])
    return ", ".join(change.lines[:_LINES_IN_A_SENTENCE]) + (f" and {more:,} more" if more else "")
