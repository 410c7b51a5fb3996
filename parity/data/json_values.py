"""The records of a JSONL file, or of a JSON document of any size."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import msgspec

from parity.data.chunks import MAX_RECORD_BYTES, Chunk, Unusable, convert_each
from parity.data.decoding import LONE_SURROGATE, encoding_problem, head_text, line_chunks, text_pieces
from parity.data.sources import Source
from parity.errors import InputError
from parity.storage import MAX_NESTING

TOO_DEEP = f"JSON that is nested over {MAX_NESTING} deep"

_decode = msgspec.json.Decoder().decode
_MESSAGES = re.compile(r'\s*\[\s*\{\s*"(role|from|content)"')
_SPACE = re.compile(r"[ \t\r\n]*")


def parse_value(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        pass
    try:
        # Slower, but it takes the NaN that Python writes, and tells a surrogate from broken syntax.
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise Unusable(f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})") from None
    except UnicodeEncodeError:
        raise Unusable(LONE_SURROGATE) from None
    except RecursionError:
        raise Unusable(TOO_DEEP) from None
    except ValueError:
        raise Unusable("a number with too many digits") from None
    return value


def looks_like_turns(value: Any) -> bool:
    if isinstance(value, str):
        return _MESSAGES.match(value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def json_texts(
    source: Source, named: str, encoding: str | None, size: int, for_chats: bool = False
) -> Iterator[Chunk[list[str]]]:
    """Each record as JSON text, not yet parsed. The content decides between JSON and JSONL."""
    head = head_text(source, encoding)
    if not _is_one_per_line(head, named):
        # An array lists the records, unless it is the messages of one conversation.
        document = _Document(source, text_pieces(source, encoding, size))
        records = document.records(split_arrays=not (for_chats and _MESSAGES.match(head)))
        yield from _document_chunks(source, records, size)
        return
    for chunk in line_chunks(source, encoding, size):
        if all(line[0] == "{" for line in chunk.items):
            yield chunk
            continue
        # Files that were joined with `cat` keep their byte order marks.
        lines = {at: line.lstrip("\ufeff") for at, line in zip(chunk.numbers, chunk.items, strict=True)}
        kept = [at for at, line in lines.items() if line.strip()]
        yield Chunk([lines[at] for at in kept], chunk.file, "line", kept, chunk.faults, chunk.size)


def _is_one_per_line(head: str, named: str) -> bool:
    first, *rest = re.split("[\r\n]+", head.strip(), maxsplit=2)
    if re.fullmatch(r"[\[{\s]+", first):
        return False
    if not rest:
        return named == "jsonl" and not first.startswith("[")
    try:
        parse_value(first)
    except Unusable:
        if first.startswith("["):
            return named == "jsonl" and rest[0].startswith("[")
        return named == "jsonl" or (first.startswith("{") and rest[0].startswith("{"))
    return True


def _document_chunks(source: Source, records: Iterator[str], size: int) -> Iterator[Chunk[list[str]]]:
    def checked(text: str) -> str:
        if problem := encoding_problem(text):
            raise Unusable(problem)
        return text

    def chunk() -> Chunk[list[str]]:
        numbers = range(first, first + len(texts))
        return convert_each(Chunk(texts, source.name, "row", numbers, size=length), checked)

    texts: list[str] = []
    first, length = 1, 0
    for text in records:
        texts.append(text)
        length += len(text)
        if length >= size:
            yield chunk()
            first, texts, length = first + len(texts), [], 0
    if texts:
        yield chunk()


class _Document:
    """Walks an array, or a run of indented values, and holds little more than one record."""

    def __init__(self, source: Source, pieces: Iterator[str]) -> None:
        self._source, self._pieces = source, pieces
        self._text, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder(parse_int=str).raw_decode

    def records(self, split_arrays: bool) -> Iterator[str]:
        is_first = True
        while mark := self._peek():
            if mark == "[" and split_arrays:
                yield from self._elements()
            elif mark in "/`#":
                self._refuse("a comment or a Markdown code fence, which JSON does not have", self._at)
            else:
                text = self._value()
                is_whole = is_first and not self._peek()
                yield from _unwrap(text, self._source) if is_whole else [text]
            is_first = False

    def _elements(self) -> Iterator[str]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if (mark := self._peek()) == ",":
                self._at += 1
            elif mark != "]":
                self._refuse("a comma is missing" if mark else "the file is cut short", self._at)
        self._at += 1

    def _value(self) -> str:
        while True:
            try:
                end = self._decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                # The longest word that a piece can cut in two is -Infinity.
                is_cut = error.pos > len(self._text) - 10 or error.msg.startswith("Unterminated")
                if is_cut and self._read_more():
                    continue
                ended = error.pos >= len(self._text.rstrip()) or error.msg.startswith("Unterminated")
                self._refuse("the file is cut short" if ended else error.msg.removesuffix(" at"), error.pos)
            except RecursionError:
                self._refuse(TOO_DEEP, self._at)
            # A number near the end of a piece may go on in the next.
            if end < len(self._text) - 2 or not self._read_more():
                text, self._at = self._text[self._at : end], end
                return text

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            self._at = space.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long record is parsed only a few times."""
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise InputError(
                f"{self._place(self._at)}: one JSON value is over the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                "Save the records as JSONL, or as an array at the top."
            )
        more, length = [], 0
        for piece in self._pieces:
            more.append(piece)
            length += len(piece)
            if length > held:
                break
        if length:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return length > 0

    def _place(self, position: int) -> str:
        return self._source.at(self._line + self._text.count("\n", 0, position))

    def _refuse(self, problem: str, position: int) -> NoReturn:
        raise InputError(
            f"{self._place(position)}: not valid JSON ({problem}). Mend it: the records after it cannot be "
            "told apart. If the file holds one record a line, add --format jsonl."
        )


def _keys_are_columns(document: dict[str, Any], by_column: list[dict[str, Any]], source: Source) -> bool:
    """pandas writes an object of objects both by column and by row."""

    def are_columns(objects: Iterable[dict[str, Any]]) -> bool:
        return all(len({type(value) for value in each.values()} - {type(None)}) <= 1 for each in objects)

    inner = next(iter(document.values()))
    if all(key.isdigit() for key in inner):
        return True
    if all(key.isdigit() for key in document) or "text" in inner:
        return False
    if are_columns(document.values()) == are_columns(by_column):
        raise InputError(
            f"{source.name} is an object of objects, whose keys could name columns or rows. "
            'Save it as a list of records, in pandas with orient="records".'
        )
    return are_columns(document.values())


def _unwrap(text: str, source: Source) -> list[str]:
    """The records of a document that is one object: listed under a key, or in one of pandas' layouts."""
    try:
        document = json.loads(text)
    except ValueError:
        return [text]
    if not isinstance(document, dict) or not document or any(map(looks_like_turns, document.values())):
        return [text]
    values = list(document.values())
    lists = [key for key, value in document.items() if isinstance(value, list) and value]
    try:
        if {"columns", "data"} <= set(lists):
            records = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        elif all(isinstance(v, dict) and v and v.keys() == values[0].keys() for v in values):
            by_column = [{key: document[key][at] for key in document} for at in values[0]]
            records = by_column if _keys_are_columns(document, by_column, source) else values
        elif len(lists) == 1 and isinstance(document[lists[0]][0], dict) and "text" not in document:
            records = document[lists[0]]
            source.note(f"the records are taken from the key {lists[0][:60]!r}.")
        elif len(lists) == len(document):
            records = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        else:
            return [text]
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            f"{source.name} is one JSON object whose lists do not make rows. Save it as a list of records."
        ) from None
    return [json.dumps(record, ensure_ascii=False) for record in records]
