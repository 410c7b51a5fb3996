"""Settles the separator and the header of a CSV file, or says which flag is needed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from parity.data.chunks import MAX_COLUMNS, MAX_RECORD_BYTES
from parity.data.decoding import HEAD_LENGTH, is_decoded, line_blocks, undecodable_error
from parity.data.options import USUAL_FIELDS, ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"\s*[-+]?[.,]?\d[-+\d.,:/ eETZ]*")
_NULL = re.compile(r"\s*(#?N/?A|n/a|<NA>|NaN|nan|NULL|null|None)\s*")
_EXCEL_HINT = re.compile(r'"?sep=([!#-~\t])"?\s*')


class Dialect(NamedTuple):
    separator: str
    padded: bool
    """Whether a space after a separator belongs to the separator."""
    header: tuple[str, ...] = ()
    """The column names as they are written, so that one may be empty."""
    first_data_line: int = 1

    @property
    def columns(self) -> list[str]:
        return [name or f"Unnamed: {position}" for position, name in enumerate(self.header)]

    def read(self, lines: Iterable[str], strict: bool = True) -> "Reader":
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=strict)

    def write(self, cells: Iterable[str]) -> str:
        csv.writer(row := io.StringIO(), delimiter=self.separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return row.getvalue()


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


class _Candidate(NamedTuple):
    """One way to read the first rows. The best way sorts first."""

    is_doubtful: bool
    misfits: float
    """The share of the rows below the header that are not as wide as the table."""
    header: int
    """The header's position among the rows that are not empty."""
    separator: str


def csv_lines(source: Source, options: ReadOptions, size: int, start: int) -> Iterator[list[str]]:
    """Yields blocks of lines from line `start` on. Without --encoding, every byte has to decode."""
    first = 1
    for block in line_blocks(source, options.encoding, size):
        lines = io.StringIO(block, newline="").readlines()
        if options.encoding is None and not is_decoded(block):
            raise undecodable_error(source.at(first + list(map(is_decoded, lines)).index(False)))
        wanted, first = lines[max(start - first, 0) :], first + len(lines)
        if wanted:
            yield wanted


def find_dialect(source: Source, file_format: str, options: ReadOptions) -> Dialect | None:
    """Returns None for a file with nothing in it."""
    first, given, usual = options.header_line or 1, options.delimiter, "\t" if file_format == "tsv" else ","
    blocks = csv_lines(source, options, HEAD_LENGTH, first)
    lines = next(blocks, [])
    lines += islice(chain.from_iterable(blocks), 20)
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        given, lines, first = given or hint[1], lines[1:], first + 1
    if lines and lines[0].startswith("```"):
        raise InputError(
            f"{source.at(first)}: a Markdown code fence is not a header. Delete it, and the closing one."
        )
    marks, padded = (given[0], len(given) > 1) if given else (usual + _SEPARATORS.replace(usual, ""), False)
    samples = {mark: rows for mark in marks if (rows := _rows(lines, first, Dialect(mark, padded)))}
    if not samples or not re.search(f"[^\\s{re.escape(marks)}]", "".join(lines)):
        if options.header_line is not None and source.size:
            raise InputError(
                f"{source.name} has no header on line {options.header_line}. Check --header-line."
            )
        return None

    *_, above, separator = _choose(source, samples, options.header_line is not None)
    rows = samples[separator][above:]
    if not given and (padded := _is_padded(rows)):
        source.note(f"the space after each separator is dropped. --separator {separator!r} keeps it.")
        rows = _rows(lines[rows[0].line - first :], rows[0].line, Dialect(separator, padded))
    line, next_line, names = rows[0]
    dialect = Dialect(separator, padded, tuple(names), next_line)
    if above:
        source.note(
            "this line is taken as the header, and those above as a title. --header-line overrides it.", line
        )
    if options.header_line is None and any(map(_NUMBER_OR_DATE.fullmatch, names)):
        source.note("this line is taken as the header, though it holds numbers.", line)
    has_wanted_field = (options.field or "\n").strip().lower() in (name.strip().lower() for name in names)
    if not (options.header_line or has_wanted_field or _has_usual_name(names) or _names_over_numbers(rows)):
        source.doubtful_header = dialect.columns
    _check_header(source, dialect, line)
    return dialect


def _rows(lines: list[str], first: int, dialect: Dialect) -> list[_Row]:
    """Returns the first rows that are not empty. `first` is the number of the first of `lines`."""
    reader, line, rows = dialect.read(lines, strict=False), first, list[_Row]()
    while len(rows) < _SAMPLE_ROWS and (cells := next(reader, None)) is not None:
        if "".join(cells).strip():
            rows.append(_Row(line, first + reader.line_num, cells))
        line = first + reader.line_num
    return rows


def _choose(source: Source, samples: dict[str, list[_Row]], header_is_first: bool) -> _Candidate:
    usual = next(iter(samples))
    found = [each for mark, rows in samples.items() if (each := _find_header(mark, rows, header_is_first))]
    if all(len(row.cells) == 1 for row in samples[usual]):
        # This is a valid file of one column, so only a strong case for another separator counts against it.
        found = [each for each in found if not each.is_doubtful or not each.misfits]
    if not found:
        return _Candidate(False, 0, 0, max(samples, key=lambda mark: len(samples[mark][0].cells)))
    best, *others = sorted(found, key=lambda each: each[:3])
    first, line = samples[best.separator][0].line, samples[best.separator][best.header].line
    if best.is_doubtful:
        raise InputError(
            f"{source.at(first)}: this may be the header, or a title above one on line {line}. "
            f"Add --header-line {first} or --header-line {line}."
        )
    if others and others[0][:3] == best[:3] and not best.separator == usual == "\t":
        raise InputError(
            f"{source.at(line)}: both {best.separator!r} and {others[0].separator!r} "
            "split the rows evenly. Name the right one with --separator."
        )
    return best


def _find_header(separator: str, rows: list[_Row], header_is_first: bool) -> _Candidate | None:
    """Returns None if this separator makes no table of two or more columns."""
    widths = [len(row.cells) for row in rows]
    width = max(
        late := widths[len(rows) // 2 :], key=lambda n: (late.count(n), widths.count(n), n == widths[0])
    )
    # pandas leaves its index, the first column, without a name.
    used = {at for row in rows if len(row.cells) == width for at, cell in enumerate(row.cells) if at and cell}

    def names_all(at: int) -> bool:
        cells = rows[at].cells
        return (
            len(cells) > max(used, default=1) and all(cells[each] for each in used) and not any(cells[width:])
        )

    def follows_gap(at: int) -> bool:
        return rows[at].line > rows[at - 1].next_line

    def candidate(at: int, is_sure: bool) -> _Candidate:
        below = widths[at + 1 :]
        return _Candidate(not is_sure, 1 - below.count(width) / len(below) if below else 0, at, separator)

    first = next(filter(names_all, range(len(rows))), None)
    if width == 1 or first is None or (header_is_first and first):
        return None
    for at in () if header_is_first else range(first + 1, min(len(rows) - 1, first + 10)):
        # Export details can be as wide as the table. A gap, then names over numbers, gives them away.
        if follows_gap(at) and names_all(at) and _names_over_numbers(rows[at:]):
            return candidate(at, first > 0 and not _names_over_numbers(rows[first:]))
    if first == 0:
        return candidate(0, True)
    if first == len(rows) - 1 or not _are_names(rows[first].cells):
        return None
    is_title = all(sum(map(bool, row.cells)) == 1 for row in rows[:first])
    if follows_gap(first):
        return candidate(first, is_title or _names_over_numbers(rows[first:]))
    # A line such as `name,,` may be a header with unnamed columns, and one column could hold `;` or `|` in
    # each cell. But hardly any column holds a bare comma or tab in each cell.
    is_prose = any(cell.startswith(" ") for cell in rows[first].cells)
    is_plain = separator in ",\t" and not is_prose and not candidate(first, True).misfits
    is_plain_title = is_plain and (widths[0] < width or _has_usual_name(rows[first].cells))
    return candidate(first, is_title and (is_plain_title or _names_over_numbers(rows[first:])))


def _are_names(cells: list[str]) -> bool:
    return not any(_NUMBER_OR_DATE.fullmatch(cell) or _NULL.fullmatch(cell) for cell in cells)


def _names_over_numbers(rows: list[_Row]) -> bool:
    names, *below = (row.cells for row in rows if len(row.cells) == len(rows[0].cells))
    columns = ([cell for cell in column if cell.strip()] for column in zip(*below, strict=True))
    return _are_names(names) and any(
        name.strip() and cells and all(map(_NUMBER_OR_DATE.fullmatch, cells))
        for name, cells in zip(names, columns, strict=False)
    )


def _has_usual_name(cells: list[str]) -> bool:
    return any(cell.strip().lower() in USUAL_FIELDS for cell in cells)


def _is_padded(rows: list[_Row]) -> bool:
    names, padded = rows[0].cells[1:], [row.cells[1][0] == " " for row in rows if any(row.cells[1:2])]
    return bool(names) and all(name.startswith(" ") for name in names) and 2 * sum(padded) > len(padded)


def _check_header(source: Source, dialect: Dialect, line: int) -> None:
    if "\0" in (names := "".join(dialect.header)) or not is_decoded(names):
        raise InputError(
            f"{source.at(line)}: the header is not readable text. Check --format and --encoding."
        )
    if len(dialect.header) > MAX_COLUMNS:
        raise InputError(f"{source.at(line)}: the header has over {MAX_COLUMNS} columns. Check --separator.")
    if repeated := [name for name, count in Counter(dialect.columns).items() if count > 1]:
        raise InputError(
            f"{source.at(line)}: the column name {source.cite(repeated[0])} is used twice. "
            "Give each column its own name, or add --header-line if this is not the header."
        )
