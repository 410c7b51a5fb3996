"""The rows of a CSV or TSV file, each with its line, less the empty and the malformed ones.

Most lines are one sound row, which Arrow's regular expressions confirm several times faster than the
`csv` module can. Only the other lines go through that module.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from parity.data.chunks import MAX_RECORD_BYTES, Chunk
from parity.data.decoding import LegacyCheck, encoding_problem, line_blocks
from parity.data.dialect import Dialect, cell_reader, split_lines
from parity.data.sources import Source

# Past this, a pattern for the whole row is too large to be fast.
_WIDEST_PATTERN = 200


def write_row(cells: Iterable[str], separator: str) -> str:
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def split_cells(rows: list[str], dialect: Dialect) -> list[list[str]]:
    return list(cell_reader(rows, dialect.separator, dialect.padded, strict=True))


def one_column(rows: list[str], dialect: Dialect, position: int) -> list[str]:
    """As `split_cells` would give it, without the cost of the other columns."""
    if dialect.padded:
        return [cells[position] for cells in split_cells(rows, dialect)]
    names = [str(at) for at in range(len(dialect.header))]
    content = "".join([write_row(names, dialect.separator), *rows]).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=[names[position]], column_types={names[position]: pa.string()}
        ),
    )
    cells: list[str] = table.column(0).to_pylist()
    return cells


def rows_unlike(rows: list[str], dialect: Dialect, cells: list[str | None]) -> list[int]:
    """Positions of the rows that are blank, or not sure to match `cells`: a pattern each, None for any."""
    if len(cells) > _WIDEST_PATTERN:
        return list(range(len(rows)))
    mark, space = f"\\x{ord(dialect.separator):02x}", " " * dialect.padded
    any_cell = rf'[^"{mark}{space}\r\n\x00][^{mark}\r\n\x00]*|"(?:[^"\x00]|"")*"|'
    patterns = (any_cell if cell is None else f'{cell}|"(?:{cell})"' for cell in cells)
    row = mark.join(f"{' *' * dialect.padded}(?:{pattern})" for pattern in patterns)
    array = pa.array(rows, pa.large_binary())
    sound = pc.match_substring_regex(array, rf"^{row}\r?\n?$")
    filled = pc.match_substring_regex(array, rf'^[\s"{mark}]*[^\s"{mark}]')
    positions: list[int] = pc.indices_nonzero(pc.invert(pc.and_(sound, filled))).to_pylist()
    return positions


def row_chunks(
    source: Source, dialect: Dialect, encoding: str | None, size: int, *, for_table: bool
) -> Iterator[Chunk[list[str]]]:
    """Each item is the text of one row, with its line end, and exactly as wide as the header."""
    check = LegacyCheck(source, encoding, tolerated=0)
    lines: list[str] = []
    first = 1
    length = carried = 0
    is_damaged = False
    for block in chain(line_blocks(source, encoding, size, "\n\r"), [""]):
        check(block, first + len(lines))
        is_damaged = (is_damaged and bool(lines)) or encoding_problem(block) is not None
        lines += split_lines(block)
        length += len(block)
        above = min(max(dialect.first_data_line - first, 0), len(lines))
        del lines[:above]
        first += above
        # An open quote is tried again only once the text has doubled, so that the work stays linear.
        if not lines or (block and length < 2 * carried):
            continue
        parser = _Parser(source, dialect, lines, first, for_table)
        used = parser.run(is_damaged, more_to_come=bool(block) and length < MAX_RECORD_BYTES)
        lines, first = lines[used:], first + used
        carried = sum(map(len, lines))
        if parser.rows or parser.faults:
            chunk = Chunk(parser.rows, source.name, "line", parser.numbers, parser.faults, length - carried)
            yield from _in_slices(chunk, size)
        length = carried


def _in_slices(chunk: Chunk[list[str]], size: int) -> Iterator[Chunk[list[str]]]:
    """A quote that is never closed holds back all the rows after it, which then come at once."""
    slices = min(chunk.size // (2 * size), len(chunk))
    if slices <= 1:
        yield chunk
        return
    for start, end in pairwise(len(chunk) * number // slices for number in range(slices + 1)):
        rows, faults = chunk.items[start:end], chunk.faults if start == 0 else []
        yield replace(
            chunk, items=rows, numbers=chunk.numbers[start:end], faults=faults, size=chunk.size // slices
        )


class _Parser:
    """Parses a run of whole lines, which may end inside a quoted cell."""

    def __init__(
        self, source: Source, dialect: Dialect, lines: list[str], first: int, for_table: bool
    ) -> None:
        self._source, self._dialect, self._for_table = source, dialect, for_table
        self._lines, self._first = lines, first
        self.rows: list[str] = []
        self.numbers: list[int] = []
        self.faults: list[tuple[int, str]] = []

    def run(self, is_damaged: bool, more_to_come: bool) -> int:
        """Returns how many of the lines were used."""
        lines, dialect = self._lines, self._dialect
        sound = ["" if encoding_problem(line) else line for line in lines] if is_damaged else lines
        done = 0
        for start in rows_unlike(sound, dialect, [None] * len(dialect.header)):
            if start < done:
                continue
            self._keep_lines(done, start)
            rest = map(lines.__getitem__, range(start, len(lines)))
            reader = cell_reader(rest, dialect.separator, dialect.padded, strict=True)
            try:
                cells = next(reader)
            except csv.Error as error:
                is_open = "end of data" in str(error)
                if is_open and more_to_come:
                    return start
                problem = "is never closed" if is_open else "stands in a quoted cell and is not doubled"
                self.faults.append((self._first + start, f"a quote that {problem}"))
                done = start + 1
            else:
                done = start + reader.line_num
                self._judge(cells, "".join(lines[start:done]), self._first + start)
        self._keep_lines(done, len(lines))
        return len(lines)

    def _keep_lines(self, start: int, end: int) -> None:
        self.rows += self._lines[start:end]
        self.numbers += range(self._first + start, self._first + end)

    def _judge(self, cells: list[str], text: str, line: int) -> None:
        width = len(self._dialect.header)
        if width == 1 and len(cells) == 1:
            # `""` is how a null is written in a table of one column, and spaces are a text.
            is_empty = self._for_table and not text.strip(" \t\r\n")
        else:
            is_empty = not any(cells) or (len(cells) == 1 and not text.strip())
        if is_empty:
            if text.strip() or len(cells) > 1:
                self._source.note("rows with no value in any cell are skipped, from here on.", line)
        elif problem := self._problem(cells, text):
            self.faults.append((line, problem))
        else:
            self.rows.append(
                text if len(cells) == width else write_row(cells[:width], self._dialect.separator)
            )
            self.numbers.append(line)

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
