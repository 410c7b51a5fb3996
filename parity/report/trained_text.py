"""A trained row with its trained tokens marked, for every view of a report."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace
from rich.cells import cell_len

from parity.cases.example import Example, SideResult
from parity.cases.trained_row import TrainedRow
from parity.report.alignment import Token, tokens
from parity.text import clipped, visible

_ON_A_PAGE, _IN_A_TERMINAL = 160, 48
_LINE_WIDTH = 90
_ANSWER_TOKENS_SHOWN = 2


class MarkedToken(NamedTuple):
    position: int
    token: Token
    is_trained: bool


def trained_side(example: Example) -> SideResult | None:
    """Returns the trained row of an example, if it has one."""
    is_row = isinstance(example.case, TrainedRow) and example.sides and example.sides[-1].ids is not None
    return example.sides[-1] if is_row else None


def as_long_as_prompt(row: SideResult, prompt: SideResult) -> SideResult:
    """Leaves out most of the answer, with which the prompt's last tokens might be lined up by chance."""
    return replace(row, ids=(row.ids or [])[: len(prompt.ids or []) + _ANSWER_TOKENS_SHOWN])


def marked_tokens(row: SideResult, position: int | None, most: int = _ON_A_PAGE) -> list[MarkedToken]:
    """Returns the row's tokens around a position."""
    every, mask = tokens(row), row.mask or []
    places = [0, *accumulate(token.count for token in every)]
    shown = bisect_right(places, position or 0) - 1
    places[shown] = position or 0  # It may lie within a run.
    start = max(0, min(shown - most // 2, len(every) - most))
    return [
        MarkedToken(at, token, any(mask[at : at + 1]))
        for at, token in list(zip(places, every, strict=False))[start : start + most]
    ]


def marked_rows(row: SideResult, position: int | None) -> list[tuple[str, str]]:
    """Returns lines of tokens, each over a line with `=` under the trained ones and `^` at the fault."""
    shown = marked_tokens(row, position, _IN_A_TERMINAL)
    cells = [("…", " ")] if shown and shown[0].position else []
    for each in shown:
        piece = visible(clipped(each.token.piece, 24)) or str(each.token.id)
        marks = ("=" if each.is_trained else " ") * cell_len(piece)
        cells.append((piece, f"^{marks[1:]}" if each.position == position else marks))
    if shown and shown[-1].position + shown[-1].token.count < len(row.ids or []):
        cells.append(("…", " "))
    lines: list[tuple[str, str]] = []
    for piece, marks in cells:
        if lines and cell_len(lines[-1][0] + piece) < _LINE_WIDTH:
            lines[-1] = (f"{lines[-1][0]} {piece}", f"{lines[-1][1]} {marks}")
        else:
            lines.append((piece, marks))
    return [each for pieces, marks in lines for each in (("row", pieces), ("  = trained", marks))]
