"""Reads the rows of a CSV file with the `csv` module, which unlike pandas knows the line of each."""

import csv
from collections import Counter
from collections.abc import Iterator
from typing import Any

from parity.data.chunks import MAX_RECORD_BYTES, BadRecordError, Chunk
from parity.data.decoding import is_decoded, require_decoded
from parity.data.dialect import Dialect, csv_lines
from parity.data.options import ReadOptions
from parity.data.sources import Source


class CsvFile:
    """Gives the rows that fit the header, as lists of cells or, for a table, as text that pandas can type."""

    def __init__(self, source: Source, dialect: Dialect, options: ReadOptions, for_table: bool) -> None:
        self.source, self.dialect, self._options, self._for_table = source, dialect, options, for_table
        self._plain_blocks: set[range] = set()
        """The runs of lines in which each line is one valid row. A table's next pass need not check them."""

    def chunks(self, size: int) -> Iterator[Chunk[list[Any]]]:
        first = self.dialect.first_data_line
        blocks = csv_lines(self.source, self._options, size, first)
        for lines in blocks:
            numbers = range(first, first + len(lines))
            if self._for_table and (numbers in self._plain_blocks or self._is_plain(lines)):
                self._plain_blocks.add(numbers)
                yield Chunk(lines, self.source.name, "line", numbers, size=sum(map(len, lines)))
                first += len(lines)
                continue
            while lines:
                chunk, used = self._row_by_row(lines, blocks, first, size)
                yield chunk
                del lines[:used]
                first += used

    def _is_plain(self, lines: list[str]) -> bool:
        text, width = "".join(lines), len(self.dialect.header)
        try:
            widths = Counter(map(len, filter(any, self.dialect.read(lines))))
        except csv.Error:
            return False
        return width > 1 and widths == {width: len(lines)} and "\0" not in text and is_decoded(text)

    def _row_by_row(
        self, lines: list[str], blocks: Iterator[list[str]], first: int, size: int
    ) -> tuple[Chunk[list[Any]], int]:
        """Parses about `size` characters of `lines`, and returns how many lines that took.

        Where a quoted cell goes on past the last of `lines`, more of `blocks` are added to them.
        """

        def lines_from(start: int) -> Iterator[str]:
            for _ in range(1 + MAX_RECORD_BYTES // size):
                yield from map(lines.__getitem__, range(start, len(lines)))
                start = len(lines)
                lines.extend(next(blocks, []))
                if start == len(lines):
                    return

        rows, numbers, problems = [], [], []
        reader, skipped, used, length = self.dialect.read(lines_from(0)), 0, 0, 0
        count = len(lines)
        while used < count and length < 2 * size:
            line = first + used
            try:
                cells = next(reader)
                text, used = "".join(lines[used : skipped + reader.line_num]), skipped + reader.line_num
                length += len(text)
                if self._holds_a_row(cells, text, line):
                    rows.append(self._row(cells, text))
                    numbers.append(line)
            except BadRecordError as problem:
                problems.append((line, str(problem)))
            except csv.Error as error:
                is_open = "end of data" in str(error)
                how = "is never closed" if is_open else "stands in a quoted cell and is not doubled"
                problems.append((line, f"a quote that {how}"))
                used = skipped = used + 1
                reader = self.dialect.read(lines_from(used))
        return Chunk(rows, self.source.name, "line", numbers, problems, length), used

    def _holds_a_row(self, cells: list[str], text: str, line: int) -> bool:
        if len(cells) == 1 == len(self.dialect.header):
            # In a table of one column, `""` is how a null is written. Among texts, spaces are a text.
            return not self._for_table or bool(text.strip(" \t\r\n"))
        if any(cells) and not (len(cells) == 1 and text.isspace()):
            return True
        if len(cells) > 1 or text.strip():
            effect = " pandas would read them as nulls, and so make floats of the integers in every row."
            skipped = "rows with no value in any cell are skipped, from here on."
            self.source.note(skipped + effect if self._for_table else skipped, line)
        return False

    def _row(self, cells: list[str], text: str) -> str | list[str]:
        width, count = len(self.dialect.header), len(cells)
        require_decoded(text)
        if self._for_table and "\0" in text:
            raise BadRecordError("a NUL, at which pandas would cut the cell short")
        if width == 1 and count > 1:
            raise BadRecordError(
                f"{count} cells under a header of 1; quote the cell, or check --separator and --format"
            )
        if count < width or any(cells[width:]):
            raise BadRecordError(f"{count} {'cell' if count == 1 else 'cells'} under a header of {width}")
        if not self._for_table:
            return cells
        return text if count == width else self.dialect.write(cells[:width])
