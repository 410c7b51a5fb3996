"""Streams users' files into a trainer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from parity._native import Trainer
from parity.data import BadLines, Chunk, Reader, ReadOptions, Source
from parity.data.chunks import CHUNK_BYTES
from parity.data.decoding import UNDECODABLE, is_decoded, open_text, refuse_many_undecodable
from parity.data.discovery import TRAINING_TEXT, find_sources
from parity.data.texts import text_chunks, whole_text

_BLOCK_LENGTH = 1 << 19


def count_files(
    trainer: Trainer, names: Sequence[str], options: ReadOptions, report: Callable[[float, str], object]
) -> None:
    found, bad_lines = find_sources(names, options), BadLines()
    for note in found.notes:  # Files that are passed over are named before the long work.
        warnings.warn(note, stacklevel=3)
    with Reader(found, options, TRAINING_TEXT, CHUNK_BYTES, partial(_count, trainer)) as reader:
        for chunk in reader:
            bad_lines.add(chunk)
            report(0.5 * chunk.progress, f"Reading {chunk.file}")
    for note in [note for source in found.sources for note in source.notes.values()] + bad_lines.messages():
        warnings.warn(note, stacklevel=3)


def _count(
    trainer: Trainer, source: Source, file_format: str, options: ReadOptions, size: int
) -> Iterator[Chunk[list[str]]]:
    """Yields the texts that the trainer has counted. An empty one is no text to train on."""
    if file_format == "text":
        for chunk in refuse_many_undecodable(source, options, _count_plain(trainer, source, options)):
            yield chunk.keep(bool)
        return
    for examples in text_chunks(source, file_format, options, size):
        chunk = examples.convert(whole_text).keep(bool)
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
