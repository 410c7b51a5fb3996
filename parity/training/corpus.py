"""Streams users' files into a trainer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import msgspec

from parity._native import Trainer
from parity.data import BadLines, Chunk, ReadOptions
from parity.data.chunks import CHUNK_BYTES
from parity.data.decoding import LegacyCheck, decoder_for, encoding_of, encoding_problem, line_blocks
from parity.data.discovery import find_sources, format_of
from parity.data.sources import Source
from parity.data.texts import text_chunks
from parity.errors import InputError

_BLOCK_BYTES = 1 << 19


def count_files(
    trainer: Trainer, names: Sequence[str], options: ReadOptions, report: Callable[[float, str], object]
) -> None:
    found = find_sources(names, options)
    for note in found.notes:  # Files that are passed over are named before the long work.
        warnings.warn(note, stacklevel=3)
    sources, notes, bad_lines, done = found.sources, list[str](), BadLines(), 0
    total = max(sum(source.size for source in sources), 1)
    has_text = False
    with ExitStack() as stack:
        for source in sources:
            stack.callback(source.close)
        # All formats first, so that a wrong file is named before the long work.
        for source, named in [(source, _format(source, options)) for source in sources]:
            is_empty = True
            for chunk in (
                _count_plain(trainer, source, options.encoding)
                if named == "text"
                else _count_records(trainer, source, named, options)
            ):
                is_empty = is_empty and not any(chunk.items)
                bad_lines.add(chunk)
                report(0.5 * (done + source.share_read * source.size) / total, f"Reading {source.name}")
            if is_empty:
                source.note("it holds no text.")
            has_text = has_text or not is_empty
            done += source.size
            notes += source.notes.values()
    if not has_text and bad_lines.count:
        first = bad_lines.first[0]
        raise InputError(f"{first.place}: {first.problem}. No other text is usable either.")
    if not has_text:
        raise InputError(f"{found.name} holds no text. Check the path, and the export that wrote it.")
    for note in notes + bad_lines.messages():
        warnings.warn(note, stacklevel=3)


def _format(source: Source, options: ReadOptions) -> str:
    """Source code and Markdown are text too. An archive or an image is refused either way."""
    try:
        return format_of(source, "texts", options)
    except InputError:
        return format_of(source, "texts", msgspec.structs.replace(options, format="text"))


def _count_records(
    trainer: Trainer, source: Source, named: str, options: ReadOptions
) -> Iterator[Chunk[list[str]]]:
    for chunk in text_chunks(source, named, options, CHUNK_BYTES):
        trainer.add_texts(chunk.items, lambda share, message: None)
        yield chunk


def _count_plain(trainer: Trainer, source: Source, encoding: str | None) -> Iterator[Chunk[list[str]]]:
    """The file is one text. Line breaks are kept, as LF, since a tokenizer has to learn them too."""
    check, first = LegacyCheck(source, encoding, tolerated=1), 1
    # Decoding UTF-8 would take as long as counting it, so it travels byte for byte, as Latin-1.
    is_raw = encoding_of(source, encoding) == "utf-8"
    for block in line_blocks(source, "latin-1" if is_raw else encoding, _BLOCK_BYTES, "\n\r "):
        text = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        faults: dict[int, str] = {}
        if not (is_raw and (check.settled or text.isascii()) and trainer.add_utf8(text.encode("latin-1"))):
            if is_raw:
                text = decoder_for(source, encoding).decode(text.encode("latin-1"), final=True)
            check(text, first)
            if encoding_problem(text):
                lines = list(enumerate(text.split("\n"), first))
                faults = {at: why for at, line in lines if (why := encoding_problem(line))}
                text = "\n".join("" if at in faults else line for at, line in lines)
            trainer.add_utf8(text.encode())
        yield Chunk([text], source.name, "line", [first], list(faults.items()))
        first += text.count("\n")
    trainer.end_parts()
