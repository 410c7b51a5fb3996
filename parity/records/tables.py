"""Reads a CSV file, typed as `pandas.read_csv` types it by default."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from parity.errors import InputError
from parity.storage import MAX_FILE_BYTES, read_text

if TYPE_CHECKING:
    from pandas import DataFrame

_RESAVE = "Save it as comma-separated UTF-8, with the header on the first line."


def read_table(path: Path) -> "DataFrame":
    return parse_table(read_text(path), str(path))


def parse_table(text: str, name: str) -> "DataFrame":
    import pandas as pd

    _check_shape(text, name)
    try:
        # In one piece: in chunks, pandas would type the same column in several ways.
        return pd.read_csv(io.StringIO(text), low_memory=False)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a readable CSV file: {str(error).strip()}. {_RESAVE}") from None


def _check_shape(text: str, name: str) -> None:
    """Refuses what pandas would misread without a word."""
    if "\0" in text:
        raise InputError(f"{name}, line {text.count(chr(10), 0, text.index(chr(0))) + 1}: a NUL. {_RESAVE}")
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text, newline=""))
    rows = (row for row in reader if len(row) > 1 or "".join(row).strip())
    header = next(rows, None)
    if header is None:
        raise InputError(f"{name} is empty. {_RESAVE}")
    if len(header) == 1 and (separator := next((mark for mark in ";\t|" if mark in header[0]), None)):
        raise InputError(f"{name}, line {reader.line_num}: the columns are separated by {separator!r}. {_RESAVE}")
    if repeated := [column for column, count in Counter(header).items() if count > 1]:
        raise InputError(
            f"{name}, line {reader.line_num}: the column name {repeated[0]!r} is used twice. "
            "Give each column its own name."
        )
    for row in rows:
        if len(row) != len(header):
            raise InputError(
                f"{name}, line {reader.line_num}: {len(row)} fields under a header of {len(header)}. {_RESAVE}"
            )
