"""Rows that a Python caller holds. They are streamed into a private file, and read like any other."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from parity.data.images import as_stored
from parity.data.remote import is_url
from parity.errors import InputError
from parity.redaction import private
from parity.scratch import ScratchFolder
from parity.storage import create_private

ROWS_NAME = "<dataset>"
"""What messages call such rows. A line's number is the row's, counted from 1."""


def as_files(given: Any, argument: str, cleanup: ExitStack) -> list[str]:
    """Returns the files that hold what was given: strings and paths name files, and all else is a row."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if isinstance(given, Mapping | bytes) or not (
        isinstance(given, Iterable) or hasattr(given, "__getitem__")
    ):
        raise InputError(
            f"`{argument}` is of type {type(given).__name__}. Give files, or an iterable of rows, "
            'such as dataset["train"].'
        )
    items = _rows_of_frame(given) if hasattr(given, "itertuples") else iter(given)
    for first in items:
        numbered = enumerate(chain([first], items), 1)
        if isinstance(first, str | os.PathLike):
            return [_file_name(item, argument, number) for number, item in numbered]
        return [_spooled(numbered, argument, cleanup.enter_context(ScratchFolder()).path / ROWS_NAME)]
    raise InputError(f"`{argument}` holds no rows and no files, so nothing would be checked. Give some.")


def _rows_of_frame(frame: Any) -> Iterator[dict[str, Any]]:
    return (dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False))


def _file_name(item: object, argument: str, number: int) -> str:
    if isinstance(item, os.PathLike):
        return str(os.fspath(item))
    if isinstance(item, str) and "\0" not in item:
        path = os.path.expanduser(item)  # noqa: PTH111
        if item == "-" or is_url(item) or os.path.lexists(path) or glob.glob(path, recursive=True):  # noqa: PTH207
            return item
    raise InputError(
        f"Item {number} of `{argument}`, {private(repr(item)[:200])}, names a file that does not exist. "
        'Strings are always file names: check the path, or give each text as a row, {"text": ...}.'
    )


def _plain(value: Any) -> Any:
    """Turns tensors, arrays, pandas' values and a tokenizer's output into what JSON holds."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "getexif"):
        return as_stored(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _spooled(rows: Iterable[tuple[int, object]], argument: str, path: Path) -> str:
    encode = msgspec.json.Encoder(enc_hook=_plain).encode
    create_private(path)
    with path.open("wb", buffering=0) as file:
        for number, row in rows:
            try:
                line = memoryview(encode(row) + b"\n")
                while line:
                    line = line[file.write(line) :]
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                raise InputError(
                    f"Row {number} of `{argument}` cannot be written as JSON ({private(error, 'redacted')}). "
                    "Remove that column, or convert it."
                ) from None
            except OSError as error:
                raise InputError(
                    f"`{argument}` cannot be copied to a temporary file: {error.strerror}. "
                    "Set TMPDIR to a folder with room."
                ) from None
    return str(path)
