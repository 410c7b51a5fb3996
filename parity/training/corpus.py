"""Streams users' files into a trainer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import msgspec

from parity._native import Trainer
from parity.data import BadLines, Chunk, ReadOptions
from parity.data.chunks import CHUNK_BYTES
from parity.data.decoding import UNDECODABLE, is_decoded, open_text, refuse_many_undecodable
from parity.data.discovery import find_sources, format_of
from parity.data.sources import Source
from parity.data.texts import text_chunks
from parity.errors import InputError

_BLOCK_LENGTH = 1 << 19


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
        for source, file_format in [(source, _format(source, options)) for source in sources]:
            is_empty = True
            for chunk in (
                refuse_many_undecodable(source, options, _count_plain(trainer, source, options))
                if file_format == "text"
                else _count_records(trainer, source, file_format, options)
            ):
                is_empty = is_empty and not any(chunk.items)
                bad_lines.add(chunk)
                report(0.5 * (done + source.bytes_read) / total, f"Reading {source.name}")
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
    """Takes a file of no known format, such as source code, for text. An archive or an image is refused."""
    try:
        return format_of(source, "texts", options)
    except InputError:
        return format_of(source, "texts", msgspec.structs.replace(options, format="text"))


def _count_records(
    trainer: Trainer, source: Source, file_format: str, options: ReadOptions
) -> Iterator[Chunk[list[str]]]:
    for chunk in text_chunks(source, file_format, options, CHUNK_BYTES):
        trainer.add_texts(chunk.items, lambda share, message: None)
        yield chunk


def _count_plain(trainer: Trainer, source: Source, options: ReadOptions) -> Iterator[Chunk[list[str]]]:
    """Counts a file as one text. Line breaks are kept, as LF, since a tokenizer has to learn them too."""
    first = 1
    with open_text(source, options.encoding, newline=None) as file:
        while text := file.read(_BLOCK_LENGTH) + file.readline(_BLOCK_LENGTH):
            problems = []
            try:
                trainer.add_utf8(text.encode())
            except UnicodeEncodeError:
                lines = text.split("\n")
                problems = [(at, UNDECODABLE) for at, line in enumerate(lines, first) if not is_decoded(line)]
                text = "\n".join(line if is_decoded(line) else "" for line in lines)
                trainer.add_utf8(text.encode())
            first += text.count("\n")
            yield Chunk([text], source.name, "line", [first], problems)
    trainer.end_parts()
