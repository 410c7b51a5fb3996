"""Reads CSV files as one table, and points out the columns of numbers that pandas takes for text."""

import io
import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from parity.data.chunks import Chunk
from parity.data.csv_rows import CsvFile
from parity.data.dialect import find_dialect
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.data.tables import Table, require_same_columns
from parity.errors import InputError

_COMMA_NUMBER = re.compile(r" *[-+]?([0-9]+|[0-9]{1,3}([.\s][0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)? *")
_THOUSANDS = re.compile(r" *[-+]?[1-9][0-9]{0,2},[0-9]{3} *")


class CsvTable(Table):
    def __init__(self, files: list[tuple[Source, str]], options: ReadOptions, size: int) -> None:
        super().__init__(files, options, size)
        self._csv_files = [
            CsvFile(source, dialect, options, for_table=True)
            for source, file_format in files
            if (dialect := find_dialect(source, file_format, options))
        ]
        if not self._csv_files:
            return
        self._first, self._dialect = self._csv_files[0].source, self._csv_files[0].dialect
        named = list(filter(None, self._dialect.header))
        for file in self._csv_files:
            require_same_columns(self._first, named, file.source, list(filter(None, file.dialect.header)))
        self._names = list(dict.fromkeys(name for file in self._csv_files for name in file.dialect.columns))
        self.columns = self._names
        self._find_deciding_rows()
        self._check_numbers()
        self._drop_empty_columns(set(self._names) - set(named))

    def _chunks(self) -> Iterator[Chunk[list[str]]]:
        """Yields the rows of all files, spelled as those of the first."""
        for file in self._csv_files:
            dialect, columns = file.dialect, file.dialect.columns
            for chunk in file.chunks(self._size):
                if dialect[:2] != self._dialect[:2] or columns != self._names:
                    rows = (dict(zip(columns, cells, strict=True)) for cells in dialect.read(chunk.items))
                    texts = [self._dialect.write(row.get(name, "") for name in self._names) for row in rows]
                    chunk = chunk.with_items(texts)
                yield chunk

    def _parse(self, parts: list[list[str]]) -> pd.DataFrame:
        # The last row of a file may lack its line end, and a lone CR must not join the LF of the next part.
        texts = ("".join(rows).removesuffix("\n") + "\n" for rows in parts if rows)
        return pd.read_csv(
            io.BytesIO("".join([self._dialect.write(self._names), *texts]).encode()),
            header=0,
            names=self._names,
            sep=self._dialect.separator,
            skipinitialspace=self._dialect.padded,
            decimal=self._options.decimal or ".",
            skip_blank_lines=False,
            low_memory=False,
        )

    def _drop_empty_columns(self, unnamed: set[str]) -> None:
        chunks = iter(self)
        while unnamed and (chunk := next(chunks, None)) is not None:
            unnamed = {name for name in unnamed if chunk.items[name].isna().all()}
        if unnamed:
            self._first.note("columns with neither a name nor a value are skipped.")
            self.columns = [name for name in self._names if name not in unnamed]

    def _check_numbers(self) -> None:
        """Follows each column of text up to its first word, to find stray words and decimal commas."""
        point = re.escape(self._options.decimal or ".")
        is_number = re.compile(rf" *[-+]?(\d+{point}?\d*|{point}\d+)([eE][-+]?\d+)? *").fullmatch
        has_bare_commas = any(file.dialect.separator != "," for file in self._csv_files)
        sources, frame = {source.name: source for source, _ in self._files}, self._frame()
        wordless = [name for name in self._names if any(isinstance(cell, str) for cell in frame[name])]
        numbers, first_comma, chunks = Counter[str](), dict[str, str](), iter(self)
        while wordless and (chunk := next(chunks, None)) is not None:
            for name in list(wordless):
                column = zip(chunk.numbers, chunk.items[name].tolist(), strict=True)
                cells = {line: cell for line, cell in column if isinstance(cell, str)}
                source, count = sources[chunk.file], sum(map(bool, map(is_number, cells.values())))
                numbers[name] += count
                for line, cell in cells.items():
                    if self._options.decimal != "," and _COMMA_NUMBER.fullmatch(cell):
                        if has_bare_commas or not _THOUSANDS.fullmatch(cell):
                            first_comma.setdefault(
                                name, f"{source.at(line)}: the numbers in {source.cite(name)}"
                            )
                    elif not (cell.isascii() and is_number(cell)):
                        if numbers[name] >= 3 * (len(cells) - count):
                            stray = f"this cell of {source.cite(name)} is not a number"
                            source.note(f"{stray}, so the whole column is text.", line)
                        wordless.remove(name)
                        break
        if self._options.decimal is None and (doubtful := [name for name in wordless if name in first_comma]):
            raise InputError(
                f"{first_comma[doubtful[0]]} seem to have a decimal comma. "
                "Add --decimal , to read them as numbers, or --decimal . to keep them as text."
            )
