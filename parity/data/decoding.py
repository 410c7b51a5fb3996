"""Bytes to text, in pieces. What cannot be decoded is marked with a surrogate, never replaced."""

import codecs
import re
from collections.abc import Iterator

from parity.data.chunks import MAX_RECORD_BYTES, Chunk
from parity.data.sources import Source
from parity.errors import InputError

HEAD_BYTES = 1 << 18
LONE_SURROGATE = "a lone surrogate, which is not a character and has no UTF-8 form"

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_BAD_BYTE, _SURROGATE = "\udcff", "\ud800"
_MARK = "parity-mark"
_LINE_WITH_BAD_BYTE = re.compile(f"{_BAD_BYTE}[^\r\n]*")


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    rest = error.object[error.start : error.start + 3]
    if error.encoding == "utf-8" and re.match(rb"\xed[\xa0-\xbf][\x80-\xbf]", rest):
        return _SURROGATE, error.start + 3
    return _SURROGATE if "surrogate" in error.reason else _BAD_BYTE, error.end


codecs.register_error(_MARK, _mark)


def encoding_problem(text: str) -> str | None:
    if text.isascii():
        return None
    try:
        text.encode()
    except UnicodeEncodeError:
        if _BAD_BYTE in text:
            return "bytes that are not valid in the file's encoding; if it is a legacy one, add --encoding"
        return LONE_SURROGATE
    return None


def head_text(source: Source, encoding: str | None) -> str:
    """The start of a file, from which its layout is told."""
    head = source.head(HEAD_BYTES)
    return decoder_for(source, encoding).decode(head, final=len(head) < HEAD_BYTES)


def text_pieces(source: Source, encoding: str | None, size: int) -> Iterator[str]:
    decoder = decoder_for(source, encoding)
    for piece in source.pieces(size):
        yield decoder.decode(piece)
    yield decoder.decode(b"", final=True)


def line_blocks(source: Source, encoding: str | None, size: int, ends: str) -> Iterator[str]:
    """Pieces that each stop after one of the characters `ends`, but never inside a CRLF."""
    pending: list[str] = []
    length = 0
    for piece in text_pieces(source, encoding, size):
        cut = 1 + max(piece.rfind(end, 0, len(piece) - (end == "\r")) for end in ends)
        if cut:
            yield "".join([*pending, piece[:cut]])
            pending, length = [], 0
        pending.append(piece[cut:])
        length += len(piece) - cut
        if length > MAX_RECORD_BYTES:
            raise InputError(
                f"{source.name} has a line over the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                "Split it, or check --format."
            )
    if length:
        yield "".join(pending)


def line_chunks(
    source: Source, encoding: str | None, size: int, check: "LegacyCheck | None" = None
) -> Iterator[Chunk[list[str]]]:
    """The lines that are not empty. LF or CRLF ends one; a bare CR only in a file that has no LF."""
    head = head_text(source, encoding)
    end = "\r" if "\r" in head[:-1] and "\n" not in head else "\n"
    if end == "\r":
        source.note("its lines are taken to end in CR.")
    first = 1
    for block in line_blocks(source, encoding, size, end):
        if check is not None:
            check(block, first)
        text = block.replace("\r\n", end) if "\r" in block else block
        lines = text.removesuffix(end).split(end)
        numbers = range(first, first + len(lines))
        first += len(lines)
        if "" not in lines and encoding_problem(block) is None:
            yield Chunk(lines, source.name, "line", numbers, size=len(block))
            continue
        faults = {at: why for at, line in zip(numbers, lines, strict=True) if (why := encoding_problem(line))}
        kept = [at for at, line in zip(numbers, lines, strict=True) if line and at not in faults]
        items = [lines[at - numbers.start] for at in kept]
        yield Chunk(items, source.name, "line", kept, list(faults.items()), len(block))


class LegacyCheck:
    """Tells a file in a legacy encoding from a UTF-8 file with a few damaged lines."""

    def __init__(self, source: Source, encoding: str | None, tolerated: int) -> None:
        self._source = source
        self.settled = encoding is not None or source.head(4).startswith(tuple(_BYTE_ORDER_MARKS))
        self._credit = tolerated

    def __call__(self, block: str, first_line: int) -> None:
        if self.settled or block.isascii():
            return
        if _BAD_BYTE not in block:
            self.settled = encoding_problem(block) is None
            return
        damaged = len(_LINE_WITH_BAD_BYTE.findall(block))
        sound = sum(not line.isascii() and _BAD_BYTE not in line for line in re.split("[\r\n]", block))
        self._credit += sound - damaged
        if self._credit < 0:
            line = first_line + len(re.findall("\r\n?|\n", block[: block.index(_BAD_BYTE)]))
            raise InputError(
                f"{self._source.at(line)}: not UTF-8, and a legacy encoding cannot be told from its bytes. "
                "Name it, as in --encoding cp1252 (Western Windows), cp1251, cp932 or gb18030. "
                "With --encoding utf-8, such lines are counted and left out."
            )


def decoder_for(source: Source, named: str | None) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding_of(source, named))(_MARK)


def encoding_of(source: Source, named: str | None) -> str:
    head = source.head(512)
    # A mark wins over the flag, which may be meant for other files of the same folder.
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    order = "le" if odd >= even else "be"
    if named is not None:
        name = codecs.lookup(named).name
        return f"{name}-{order}" if name in ("utf-16", "utf-32") else name
    if abs(odd - even) > max(len(head) // 8, 2):
        raise InputError(
            f"{source.name} looks like UTF-16 with no byte order mark. "
            f"Add --encoding utf-16-{order}, or --encoding utf-8 if its NULs are meant."
        )
    return "utf-8"
