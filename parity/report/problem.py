"""A problem as every view shows it: its cause, its next command, one example and its effects."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from parity.compare.changes.listing import TEMPLATES, Change
from parity.report.change_text import change_title, in_short
from parity.report.finding import Finding
from parity.report.finding_text import Rows, example_rows, replay_command, short_line
from parity.report.scan_text import place_rows
from parity.report.schema import ModelReport
from parity.text import clipped, visible

_MOST_EFFECTS, _MOST_CHANGES, _MOST_TOKENS = 8, 4, 3
_TOKEN_AND_ID = re.compile(r'\[("[^"]+"),(\d+)\]')
_REMOVED = re.compile(r"(?:as built: )?removed (.+), which was (\d+)")


@dataclass(frozen=True)
class Problem:
    """The errors that one repair clears. Its texts are safe to print."""

    summary: str
    findings: Sequence[Finding]
    """The changes come first, and then what follows from them."""
    fix: str
    commands: Rows
    changes: Sequence[Change] = ()
    proof: str | None = None
    is_group: bool = True
    """It is false where `summary` is that of its only finding."""
    looks_intended: bool = False
    """It is no mistake: the fine-tune seems to have made these changes, and they wait to be accepted."""

    @property
    def severity(self) -> str:
        return "error" if any(each.blocks for each in self.findings) else "undecided"

    @property
    def example(self) -> Finding:
        """The finding that is easiest to read: a short input, with two lists of IDs to compare."""

        def effort(finding: Finding) -> tuple[bool, bool, int]:
            sides, case = finding.witness.sides, finding.witness.case
            has_ids = len(sides) == 2 and all(each.ids is not None for each in sides)
            return finding.rule != self.findings[0].rule, not has_ids, len(case.describe()) if case else 0

        return min(self.findings, key=effort)

    def advice_rows(self) -> Rows:
        changed = [f"{change_title(each)}: {_in_words(each)}" for each in self.changes]
        rows = _under("changed", changed, _MOST_CHANGES)
        return rows + ([("fix", self.fix)] if self.fix else []) + self.commands

    def effect_rows(self) -> Rows:
        effects = list(map(short_line, self.findings)) if self.is_group else []
        return _under("effects", effects, _MOST_EFFECTS) + ([("proof", self.proof)] if self.proof else [])

    def rows(self, model: ModelReport | None) -> Rows:
        example = self.example
        said_above = ("differs", "value") if self.changes and example.changed else ("differs",)
        shown = [row for row in example_rows(example.witness) if row[0] not in said_above]
        shown = [("example" if label == "input" else label, value) for label, value in shown]
        places = place_rows(model, example) if model else []
        return self.advice_rows() + shown + places + self.effect_rows()


def loses_template(change: Change) -> bool:
    return change.part == TEMPLATES and any(re.fullmatch(r"@@ \S+ \+0,0 @@", each) for each in change.lines)


def _in_words(change: Change) -> str:
    if loses_template(change):
        return "it is missing"
    removed = [found for each in change.lines if (found := _REMOVED.fullmatch(each))]
    if not removed or len(removed) < len(change.lines):
        return _TOKEN_AND_ID.sub(r"\1 (\2)", in_short(change).replace("as built: ", ""))
    more = f" and {len(removed) - _MOST_TOKENS:,} more" if removed[_MOST_TOKENS:] else ""
    return f"lost {', '.join(f'{each[1]} ({each[2]})' for each in removed[:_MOST_TOKENS])}{more}"


def _under(label: str, lines: Sequence[str], most: int) -> Rows:
    """A dash starts each line of a list, since a CI runner takes one that starts with `::` for a command."""
    shown = ["- " * (len(lines) > 1) + visible(clipped(each, 240)) for each in lines[:most]]
    shown += [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return [("" if at else label, each) for at, each in enumerate(shown)]


def command_line(*words: str) -> str:
    return visible(shlex.join(["parity", *words]))


def to_look(finding: Finding) -> Rows:
    """Where the fix is no command of ours, the next one replays the example, or explains the rule."""
    if replay := replay_command(finding):
        return [("replay", replay)]
    return [("more", command_line("rules", finding.rule))] if finding.rule else []


def problem_of(*findings: Finding) -> Problem:
    first = findings[0]
    return Problem(
        short_line(first), findings, visible(first.fix), to_look(first), is_group=len(findings) > 1
    )
