"""One finding as lines of plain text. No line starts with the user's text."""

import shlex
from collections.abc import Sequence

from rich.cells import cell_len

from parity.backends.spec import reaches_outside
from parity.cases.example import Example, SideResult
from parity.report.alignment import Column, align, window
from parity.report.finding import RULE_OF_CHANGES, Finding, Waiver
from parity.report.trained_text import as_long_as_prompt, marked_rows, trained_side
from parity.text import as_json, clipped, plural, quoted, visible

Rows = list[tuple[str, str]]


def standing(finding: Finding) -> str:
    marks = {
        "proven" if finding.proven else "unproven": True,
        "known library bug": finding.known_fault,
        "undecided": finding.undecided,
        "ignored": finding.ignored,
        "promoted": finding.promoted,
        "waived": finding.waiver is not None,
    }
    return ", ".join(mark for mark, applies in marks.items() if applies)


def headline(finding: Finding) -> str:
    return visible(f"{finding.cause} ({standing(finding)}): {finding.summary}")


def short_line(finding: Finding) -> str:
    return visible(f"{finding.summary} [{finding.cause}]")


def where_seen(finding: Finding) -> str:
    return visible(
        f"{plural(finding.cases, 'case')} on {', '.join(finding.backends)}, in {', '.join(finding.suites)}"
    )


def replay_command(finding: Finding) -> str | None:
    if finding.repro is None:
        return None
    # A repro file never starts an interpreter or calls a server by itself, so these are named again.
    named = [name for name in finding.backends[:1] if reaches_outside(name)]
    return visible(shlex.join(["parity", "repro", finding.repro, *(f"--backend={name}" for name in named)]))


def unused_waiver_note(waiver: Waiver, findings: Sequence[Finding]) -> str:
    """Only this release's `parity accept` writes a name, so a waiver without one may be an older one's."""
    if waiver.name is None:
        return (
            f"The waiver of {waiver.finding} matches no finding. If an earlier release gave that ID, "
            "it needs migrating: run `parity accept REPORT --migrate OLD_REPORT`, with that release's report."
        )
    if named := [each.id for each in findings if each.name == waiver.name and each.waiver is None]:
        return (
            f'The waiver of {waiver.finding} no longer covers "{waiver.name}", which now shows differences '
            f"that were not accepted. Review {' and '.join(dict.fromkeys(named))}, and accept it again."
        )
    if waiver.changed or waiver.name.startswith(RULE_OF_CHANGES):
        return (
            f'The waiver of {waiver.finding}, "{waiver.name}", accepts a change that this check does not '
            f"show. Keep it if {waiver.model or 'a model'} was trained with that change."
        )
    return f'The waiver of {waiver.finding}, "{waiver.name}", matches no finding. Remove it.'


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _aligned(left: SideResult, right: SideResult, with_bytes: bool) -> Rows:
    columns = align(left, right)
    start, shown = window(columns, 6 if with_bytes else 3, 14 if with_bytes else 8)

    def lines_of(column: Column) -> list[str]:
        pair, lines = (column.left, column.right), []
        width = max(len(token.shown_id) or 1 for token in pair if token)
        for token in pair:
            lines.append(
                f"{token.shown_id:>{width}} {visible(clipped(token.piece, 24))}".rstrip() if token else ""
            )
            if with_bytes:
                lines.append(visible(clipped(token.hex, 24)) if token else "")
        lines.append("^" * width if column.differs else "")
        return [_padded(line, max(map(cell_len, lines))) for line in lines]

    labels = [left.name, "  bytes", right.name, "  bytes", ""] if with_bytes else [left.name, right.name, ""]
    rows = []
    for label, *cells in zip(labels, *map(lines_of, shown), strict=True):
        more = "…" if label else " "
        before, after = f"{more} " if start else "", f" {more}" if start + len(shown) < len(columns) else ""
        rows.append((label, before + "   ".join(cells) + after))
    return rows


def _alone(side: SideResult, position: int | None) -> str:
    if side.error is not None:
        return f"refused: {visible(clipped(side.error, 300))}"
    if side.text is not None:
        return quoted(side.text, 200, position or 0)
    return "(redacted)" if side.ids is None else as_json(side.ids)


def describe_input(example: Example) -> str | None:
    if example.case is not None:
        is_stand_in = example.redacted and example.origin
        return example.case.describe() + (" (a stand-in that shows the same)" if is_stand_in else "")
    return "(redacted)" if example.redacted else None


def other_parts(example: Example) -> Rows:
    """Returns a row for each part of an answer that is neither IDs nor text."""
    return [
        (f"{side.name} {part}", as_json(value))
        for side in example.sides
        for part, value in (("mask", side.mask), ("message", side.message))
        if value is not None and side is not trained_side(example)
    ] + _image_rows(example)


def _image_rows(example: Example) -> Rows:
    """Where the IDs are the same, shows what else differs in the images."""
    if len(example.sides) != 2 or example.sides[0].ids != example.sides[1].ids:
        return []
    part = example.sides[0].as_answer().other_images(example.sides[1].as_answer())
    return [
        (f"{side.name} {part}", as_json(side.images[part])) for side in example.sides if part and side.images
    ]


def example_rows(example: Example, with_bytes: bool = False) -> Rows:
    rows: Rows = [("input", shown)] if (shown := describe_input(example)) else []
    if example.origin:
        rows.append(("from", visible(example.origin)))
    sides = example.sides
    if row := trained_side(example):
        rows += _aligned(sides[0], as_long_as_prompt(row, sides[0]), with_bytes) if len(sides) == 2 else []
        rows += marked_rows(row, example.position)
    elif len(sides) == 2 and sides[0].ids is not None and sides[1].ids is not None:
        rows += _aligned(sides[0], sides[1], with_bytes)
    else:
        rows += [(side.name, _alone(side, example.position)) for side in sides]
    rows += other_parts(example)
    if example.position is not None:
        is_alone = trained_side(example) is not None and len(sides) == 1
        rows.append(("fault" if is_alone else "differs", f"first at position {example.position}"))
    return rows + [("value", f"{visible(name)} = {as_json(value)}") for name, value in example.values.items()]


def finding_rows(finding: Finding, with_bytes: bool = False) -> Rows:
    rows = [("seen", where_seen(finding)), ("stage", visible(finding.stage))]
    rows += example_rows(finding.witness, with_bytes)
    optional = {
        "proof": finding.proof and visible(finding.proof),
        "fix": visible(finding.fix),
        "replay": replay_command(finding),
        "waiver": finding.waiver and visible(finding.waiver.reason),
        "name": visible(finding.name),
        "id": visible(finding.id),
    }
    return rows + [(label, value) for label, value in optional.items() if value]


def labelled(rows: Rows, indent: str = "  ") -> list[str]:
    labels = [visible(clipped(label, 40, len(label))).replace("::", ":\\x3a") for label, _ in rows]
    width = max(map(cell_len, labels), default=0)
    lines = [f"{indent}{_padded(label, width)}  {row[1]}" for label, row in zip(labels, rows, strict=True)]
    return [line.rstrip() for line in lines if line.strip()]


def finding_block(finding: Finding, more: Rows | None = None, with_bytes: bool = False) -> list[str]:
    rows = finding_rows(finding, with_bytes) + (more or [])
    return [f"{finding.severity}: {headline(finding)}", *labelled(rows)]
