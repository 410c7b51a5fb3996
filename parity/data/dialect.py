"""Finds the separator and the header of a delimited file, or says which flag is needed."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from parity.data.chunks import MAX_COLUMNS, MAX_RECORD_BYTES
from parity.data.decoding import HEAD_BYTES, LegacyCheck, encoding_problem, line_blocks
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader
    from collections.abc import Iterable

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"\s*[-+]?[.,]?\d[-+\d.,:/ eETZ]*")
_EXCEL_HINT = re.compile(r'"?sep=([!#-~\t])"?\s*')


@dataclass(frozen=True)
class Dialect:
    separator: str
    padded: bool
    """A space after a separator belongs to the separator."""
    header: list[str]
    """As written: a name may be empty."""
    first_data_line: int

    @property
    def columns(self) -> list[str]:
        return [name or f"Unnamed: {position}" for position, name in enumerate(self.header)]


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


class _Reading(NamedTuple):
    """One way to read the sample."""

    separator: str
    header: _Row
    rows_above: int
    agreement: float
    """The share of the rows below the header that are as wide as the table."""
    certain: bool


def cell_reader(lines: "Iterable[str]", separator: str, padded: bool, strict: bool) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def split_lines(text: str) -> list[str]:
    """At LF, CRLF and CR only, unlike `str.splitlines`."""
    return io.StringIO(text, newline="").readlines()


def find_dialect(source: Source, options: ReadOptions, usual: str) -> Dialect | None:
    """None for a file with nothing in it. `usual` is the separator that its suffix suggests."""
    lines, skipped = _sample(source, options)
    named = options.delimiter
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        named, lines, skipped = named or hint[1], lines[1:], skipped + 1
    if lines and lines[0].startswith("```"):
        raise InputError(f"{source.at(skipped + 1)}: a Markdown code fence. Delete it, and the closing one.")
    marks = named[0] if named else usual + _SEPARATORS.replace(usual, "")
    samples = {mark: _rows(lines, skipped, mark, named is not None and len(named) > 1) for mark in marks}
    samples = {mark: rows for mark, rows in samples.items() if rows}
    if not samples or not re.search(f"[^\\s{re.escape(marks)}]", "".join(lines)):
        if options.header_line is not None and source.size:
            raise InputError(
                f"{source.name} has no header on line {options.header_line}. Check --header-line."
            )
        return None

    reading = _choose(source, samples, options.header_line is not None)
    separator, header = reading.separator, reading.header
    padded = len(named) > 1 if named else _is_padded(lines[header.line - skipped - 1 :], separator)
    cells = next(cell_reader(lines[header.line - skipped - 1 :], separator, padded, strict=False))
    dialect = Dialect(separator, padded, cells, header.next_line)
    _check_header(source, dialect, header.line)
    if reading.rows_above:
        source.note(
            "taken as the header, and the lines above as a title. --header-line overrides it.", header.line
        )
    if padded and not named:
        source.note(f"the space after each separator is dropped. --separator {separator!r} keeps it.")
    if options.header_line is None and not _are_names(cells):
        source.note("taken as the header, though it holds numbers.", header.line)
    return dialect


def _sample(source: Source, options: ReadOptions) -> tuple[list[str], int]:
    """The first lines, from `--header-line` on, and how many came before them."""
    check = LegacyCheck(source, options.encoding, tolerated=0)
    skip = (options.header_line or 1) - 1
    lines: list[str] = []
    seen = length = 0
    for block in line_blocks(source, options.encoding, HEAD_BYTES, "\n\r"):
        check(block, seen + 1)
        more = split_lines(block)
        lines += more[max(skip - seen, 0) :]
        seen += len(more)
        length += len(block)
        if len(lines) > _SAMPLE_ROWS * 10 or (len(lines) > 20 and length > HEAD_BYTES):
            break
    return lines, skip


def _rows(lines: list[str], skipped: int, separator: str, padded: bool) -> list[_Row]:
    reader = cell_reader(lines, separator, padded, strict=False)
    rows, line = [], skipped + 1
    for cells in islice(reader, _SAMPLE_ROWS * 10):
        if "".join(cells).strip():
            rows.append(_Row(line, skipped + reader.line_num + 1, cells))
        line = skipped + reader.line_num + 1
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def _choose(source: Source, samples: dict[str, list[_Row]], header_is_first: bool) -> _Reading:
    usual = next(iter(samples))
    readings = [found for mark, rows in samples.items() if (found := _read(mark, rows, header_is_first))]
    readings.sort(key=lambda found: (not found.certain, -found.agreement, found.rows_above))
    if all(len(row.cells) == 1 for row in samples[usual]):
        # A sound file of one column: only a strong case for another separator counts against it.
        readings = [found for found in readings if found.certain or found.agreement == 1]
    if not readings:
        widest = max(samples, key=lambda mark: len(samples[mark][0].cells))
        return _Reading(widest, samples[widest][0], 0, 0, True)
    best = readings[0]
    if not best.certain:
        first = samples[best.separator][0].line
        raise InputError(
            f"{source.at(first)}: this may be the header, or a title above one on line {best.header.line}. "
            f"Add --header-line {first} or --header-line {best.header.line}."
        )
    rivals = [found for found in readings[1:] if found[2:] == best[2:]]
    if rivals and not (best.separator == usual == "\t"):
        raise InputError(
            f"{source.at(best.header.line)}: both {best.separator!r} and {rivals[0].separator!r} "
            "split the rows evenly. Name the right one with --separator."
        )
    return best


def _read(separator: str, rows: list[_Row], header_is_first: bool) -> _Reading | None:
    """None if this separator makes no table of two or more columns."""
    late, overall = (
        Counter(len(row.cells) for row in rows[len(rows) // 2 :]),
        Counter(len(r.cells) for r in rows),
    )
    width = max(late, key=lambda count: (late[count], overall[count], count == len(rows[0].cells)))
    # pandas leaves its index, the first column, without a name.
    used = {at for row in rows if len(row.cells) == width for at, cell in enumerate(row.cells) if at and cell}

    def names_all(row: _Row) -> bool:
        cells = row.cells
        return len(cells) > max(used, default=1) and all(cells[at] for at in used) and not any(cells[width:])

    def reading(position: int, certain: bool) -> _Reading:
        below = rows[position + 1 :]
        agreement = sum(len(row.cells) == width for row in below) / len(below) if below else 1
        return _Reading(separator, rows[position], position, agreement, certain)

    first = next((position for position, row in enumerate(rows) if names_all(row)), None)
    if width == 1 or first is None or (header_is_first and first):
        return None
    if header_is_first:
        return reading(0, True)
    for position in range(first + 1, min(len(rows) - 1, first + 10)):
        # Export details can be as wide as the table. A gap, then names over numbers, gives them away.
        if _follows_gap(rows, position) and names_all(rows[position]) and _names_over_numbers(rows, position):
            return reading(position, first > 0 and not _names_over_numbers(rows, first))
    if first == 0:
        return reading(0, True)
    if first == len(rows) - 1 or not _are_names(rows[first].cells):
        return None
    lone_cells = all(sum(map(bool, row.cells)) == 1 for row in rows[:first])
    is_prose = any(cell.startswith(" ") for cell in rows[first].cells)
    # One column could hold `;` or `|` in each cell, but hardly a bare comma or tab.
    is_plain = separator in ",\t" and not is_prose and reading(first, True).agreement == 1
    evident = _names_over_numbers(rows, first)
    if _follows_gap(rows, first):
        return reading(first, lone_cells or evident)
    return reading(first, lone_cells and (evident or is_plain))


def _follows_gap(rows: list[_Row], position: int) -> bool:
    return rows[position].line > rows[position - 1].next_line


def _are_names(cells: list[str]) -> bool:
    return not any(_NUMBER_OR_DATE.fullmatch(cell) for cell in cells)


def _names_over_numbers(rows: list[_Row], position: int) -> bool:
    names = rows[position].cells
    below = [row.cells for row in rows[position + 1 :] if len(row.cells) == len(names)]
    return _are_names(names) and any(
        name.strip()
        and any(column)
        and all(_NUMBER_OR_DATE.fullmatch(cell) for cell in column if cell.strip())
        for name, column in zip(names, zip(*below, strict=True), strict=False)
    )


def _is_padded(lines: list[str], separator: str) -> bool:
    rows = [row.cells[1:] for row in _rows(lines, 0, separator, padded=False)]
    if not rows[0] or not all(name.startswith(" ") for name in rows[0]):
        return False
    padded = [cells[0].startswith(" ") for cells in rows if cells and cells[0]]
    return 2 * sum(padded) > len(padded)


def _check_header(source: Source, dialect: Dialect, line: int) -> None:
    names = "".join(dialect.header)
    if problem := encoding_problem(names) or (
        "a NUL; check --format and --encoding" if "\0" in names else None
    ):
        raise InputError(f"{source.at(line)}: the header holds {problem}.")
    if len(dialect.header) > MAX_COLUMNS:
        raise InputError(f"{source.at(line)}: over the limit of {MAX_COLUMNS} columns. Check --separator.")
    if repeated := [name for name, count in Counter(dialect.columns).items() if count > 1]:
        raise InputError(
            f"{source.at(line)}: the column name {repeated[0][:60]!r} is used twice. "
            "Give each column its own name, or add --header-line if this is not the header."
        )
