"""Reads a file as text, and names the lines that do not decode."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from parity.data.chunks import MAX_RECORD_BYTES, BadRecordError, Chunk, Items
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

HEAD_LENGTH = 1 << 18
UNDECODABLE = "bytes that are not valid in the file's encoding; if it is a legacy one, add --encoding"


@contextmanager
def open_text(source: Source, encoding: str | None, newline: str | None = "") -> Iterator[TextIO]:
    """Opens a file as text. A byte that does not decode becomes a surrogate, for `is_decoded` to find."""
    detected = json.detect_encoding(source.head(4))
    # A byte order mark wins over the flag, which may be meant for other files of the same folder.
    if encoding is None or detected in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = detected
    try:
        with (
            source.open() as content,
            io.TextIOWrapper(content, encoding, "surrogateescape", newline) as text,
        ):
            yield text
    except UnicodeError:
        raise InputError(
            f"{source.name} is not valid {encoding}. Name its encoding, as in --encoding utf-16-le."
        ) from None


def is_decoded(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def undecodable_error(place: str) -> InputError:
    return InputError(
        f"{place}: not UTF-8. Name the file's encoding, as in --encoding cp1252 (Western Windows), cp1251, "
        "cp932 or gb18030. With --encoding utf-8, such lines are counted and left out."
    )


def refuse_many_undecodable(
    source: Source, options: ReadOptions, chunks: Iterator[Chunk[Items]]
) -> Iterator[Chunk[Items]]:
    """Passes on chunks of plain text. Without --encoding, only one line in a hundred may be left out."""
    left_out: list[int] = []
    for chunk in chunks:
        if options.encoding is None and chunk.problems:
            left_out += [line for line, _ in chunk.problems]
            if len(left_out) > 1 + max([left_out[-1], *chunk.numbers]) // 100:
                raise undecodable_error(source.at(left_out[0]))
        yield chunk


def head_text(source: Source, encoding: str | None) -> str:
    with open_text(source, encoding) as text:
        return text.read(HEAD_LENGTH)


def line_blocks(source: Source, encoding: str | None, size: int, newline: str = "") -> Iterator[str]:
    """Yields about `size` characters at a time, up to the end of a line."""
    with open_text(source, encoding, newline) as text:
        while block := text.read(size):
            rest = text.readline(MAX_RECORD_BYTES)
            if len(rest) == MAX_RECORD_BYTES:
                raise InputError(
                    f"{source.name} has a line over the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                    "Split it, or check --format."
                )
            yield block + rest


def line_chunks(source: Source, encoding: str | None, size: int) -> Iterator[Chunk[list[str]]]:
    """Yields the lines that are not empty. LF or CRLF ends a line, and CR does in a file that has no LF."""
    head = head_text(source, encoding)
    end = "\r" if "\r" in head[:-1] and "\n" not in head else "\n"
    if end == "\r":
        source.note("its lines are taken to end in CR.")
    first = 1
    for block in line_blocks(source, encoding, size, end):
        lines = (block.replace("\r\n", end) if "\r" in block else block).removesuffix(end).split(end)
        chunk = Chunk(lines, source.name, "line", range(first, first + len(lines)), size=len(block))
        yield chunk if "" not in lines and is_decoded(block) else chunk.keep(bool).convert(require_decoded)
        first += len(lines)


def require_decoded(text: str) -> str:
    """Returns a record's text, unless some of its bytes did not decode."""
    if not is_decoded(text):
        raise BadRecordError(UNDECODABLE)
    return text
