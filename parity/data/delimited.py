"""The rows of a CSV or TSV file, each with its line, less the empty and the malformed ones."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from parity.data.chunks import MAX_RECORD_BYTES, Chunk
from parity.data.decoding import LegacyCheck, encoding_problem, line_blocks
from parity.data.dialect import Dialect, cell_reader, split_lines
from parity.data.sources import Source


@dataclass
class Rows:
    cells: list[list[str]] = field(default_factory=list)
    text: str = ""
    """The same rows in the file's dialect, for pandas."""


def write_row(cells: Iterable[str], separator: str) -> str:
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def row_chunks(
    source: Source, dialect: Dialect, encoding: str | None, size: int, *, for_table: bool
) -> Iterator[Chunk[Rows]]:
    check = LegacyCheck(source, encoding, tolerated=0)
    lines: list[str] = []
    first = 1
    length = carried = 0
    for block in chain(line_blocks(source, encoding, size, "\n\r"), [""]):
        check(block, first + len(lines))
        lines += split_lines(block)
        length += len(block)
        above = min(max(dialect.first_data_line - first, 0), len(lines))
        del lines[:above]
        first += above
        # An open quote is tried again only once the text has doubled, so that the work stays linear.
        if not lines or (block and length < 2 * carried):
            continue
        parser = _Parser(source, dialect, lines, first, for_table)
        used = parser.run(more_to_come=bool(block) and length < MAX_RECORD_BYTES)
        chunk = parser.chunk(used)
        lines, first = lines[used:], first + used
        length = carried = sum(map(len, lines))
        if chunk.numbers or chunk.faults:
            yield chunk


class _Parser:
    """Parses a run of whole lines, which may end inside a quoted cell."""

    def __init__(
        self, source: Source, dialect: Dialect, lines: list[str], first: int, for_table: bool
    ) -> None:
        self._source, self._dialect, self._first, self._for_table = source, dialect, first, for_table
        self._lines = lines
        self._kept = list(lines)
        self._rows: list[list[str]] = []
        self._numbers: list[int] = []
        self._faults: list[tuple[int, str]] = []

    def run(self, more_to_come: bool) -> int:
        """Returns how many of the lines were used."""
        lines, first, dialect = self._lines, self._first, self._dialect
        text = "".join(lines)
        # No row is as wide as -1, so each gets the closer look.
        width = -1 if "\0" in text or encoding_problem(text) else len(dialect.header)
        add_row, add_number = self._rows.append, self._numbers.append
        start = 0
        while start < len(lines):
            base = start
            rest = map(lines.__getitem__, range(base, len(lines))) if base else lines
            reader = cell_reader(rest, dialect.separator, dialect.padded, strict=True)
            try:
                for cells in reader:
                    end = base + reader.line_num
                    if len(cells) == width and cells[0].strip():
                        add_row(cells)
                        add_number(first + start)
                    else:
                        self._look_closer(cells, start, end)
                    start = end
            except csv.Error as error:
                is_open = "end of data" in str(error)
                if is_open and more_to_come:
                    break
                problem = (
                    "a quote that is never closed" if is_open else "a quote inside a cell that is not doubled"
                )
                self._leave_out(start, start + 1, problem)
                start += 1
        return start

    def chunk(self, used: int) -> Chunk[Rows]:
        text = "".join(islice(self._kept, used))
        return Chunk(
            Rows(self._rows, text), self._source.name, "line", self._numbers, self._faults, len(text)
        )

    def _look_closer(self, cells: list[str], start: int, end: int) -> None:
        width, text = len(self._dialect.header), "".join(self._lines[start:end])
        if width == 1 and len(cells) == 1:
            # `""` is how a null is written in a table of one column, and spaces are a text.
            is_empty = self._for_table and not text.strip(" \t\r\n")
        else:
            is_empty = not any(cells) or (len(cells) == 1 and not text.strip())
        if is_empty:
            if len(cells) > 1:
                self._source.note("rows of bare separators are skipped, from here on.", self._first + start)
            self._leave_out(start, end, None)
        elif problem := self._problem(cells, text):
            self._leave_out(start, end, problem)
        else:
            if len(cells) > width:
                del cells[width:]
                self._leave_out(start, end, None)
                self._kept[start] = write_row(cells, self._dialect.separator)
            self._rows.append(cells)
            self._numbers.append(self._first + start)

    def _problem(self, cells: list[str], text: str) -> str | None:
        width = len(self._dialect.header)
        if problem := encoding_problem(text):
            return problem
        if self._for_table and "\0" in text:
            return "a NUL, at which pandas would cut the cell short"
        if width == 1 and len(cells) > 1:
            return (
                f"{len(cells)} cells under a header of 1; quote the cell, or check --separator and --format"
            )
        if len(cells) < width or any(cells[width:]):
            return f"{len(cells)} cell{'s' * (len(cells) > 1)} under a header of {width}"
        return None

    def _leave_out(self, start: int, end: int, problem: str | None) -> None:
        self._kept[start:end] = [""] * (end - start)
        if problem is not None:
            self._faults.append((self._first + start, problem))
