"""Reads the records of a JSONL file, or of a JSON document of any size."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import msgspec

from parity.data.chunks import MAX_RECORD_BYTES, BadRecordError, Chunk
from parity.data.decoding import head_text, line_chunks, open_text, require_decoded
from parity.data.log_shapes import log_kind, request_in
from parity.data.sources import Source, quoted
from parity.errors import InputError
from parity.storage import MAX_NESTING

TOO_DEEP = f"JSON that is nested over {MAX_NESTING} deep"

_decode = msgspec.json.Decoder().decode
_decode_from = json.JSONDecoder(parse_int=str).raw_decode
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
        raise BadRecordError(
            f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except UnicodeEncodeError:
        raise BadRecordError("a lone surrogate, which is not a character and has no UTF-8 form") from None
    except RecursionError:
        raise BadRecordError(TOO_DEEP) from None
    except ValueError:
        raise BadRecordError("a number with too many digits") from None
    return value


def looks_like_turns(value: Any) -> bool:
    if isinstance(value, str):
        return _MESSAGES.match(value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def json_texts(
    source: Source, file_format: str, encoding: str | None, size: int, for_chats: bool = False
) -> Iterator[Chunk[list[str]]]:
    """Yields each record as JSON text, not yet parsed. The content decides between JSON and JSONL."""
    head = head_text(source, encoding)
    if _is_one_per_line(head, file_format):
        for chunk in line_chunks(source, encoding, size):
            # Files that were joined with `cat` keep their byte order marks.
            yield chunk.with_items([line.lstrip("\ufeff") for line in chunk.items]).keep(str.strip)
        return
    # An array lists the records, unless it is the messages of one conversation.
    split_arrays = not (for_chats and _MESSAGES.match(head))
    first = 1
    with open_text(source, encoding) as text:
        records = _document_records(source, text, size, split_arrays)
        while texts := _take(records, size):
            numbers = range(first, first + len(texts))
            yield Chunk(texts, source.name, "row", numbers, size=sum(map(len, texts))).convert(
                require_decoded
            )
            first += len(texts)


def _take(records: Iterator[str], size: int) -> list[str]:
    taken = []
    for record in records:
        taken.append(record)
        if (size := size - len(record)) <= 0:
            break
    return taken


def _is_one_per_line(head: str, file_format: str) -> bool:
    first, *rest = re.split("[\r\n]+", head.strip(), maxsplit=2)
    if re.fullmatch(r"[\[{\s]+", first):
        return False
    if not rest:
        return file_format == "jsonl" and not first.startswith("[")
    try:
        parse_value(first)
    except BadRecordError:
        if first.startswith("["):
            return file_format == "jsonl" and rest[0].startswith("[")
        return file_format == "jsonl" or (first.startswith("{") and rest[0].startswith("{"))
    return True


def _document_records(source: Source, file: TextIO, size: int, split_arrays: bool) -> Iterator[str]:
    """Yields the elements of an array, or a run of indented values, while holding little more than one."""
    held, at, line, count, in_array, has_ended = "", 0, 1, 0, False, False
    while True:
        try:
            start = _after_space(held, at)
            if split_arrays and not in_array and held.startswith("[", start):
                at, in_array, count = start + 1, True, count + 1
            elif in_array and held.startswith("]", start):
                at, in_array = start + 1, False
            elif has_ended and not in_array and start == len(held):
                return
            else:
                end = _decode_from(held, start)[1]
                after = _after_space(held, end)
                mark = held[after : after + 1]
                # A number at the end of what is held may go on in what is not.
                if (not has_ended and after + 2 >= len(held)) or (in_array and mark not in (",", "]")):
                    raise json.JSONDecodeError("a comma is missing", held, after)
                yield from [held[start:end]] if count or mark else _unwrap(held[start:end], source)
                at, count = after + 1 if in_array and mark == "," else after, count + 1
        except RecursionError:
            raise InputError(f"{source.name} holds {TOO_DEEP}. Flatten it, or save it as JSONL.") from None
        except json.JSONDecodeError as error:
            is_open = error.msg.startswith("Unterminated") or error.pos >= len(held.rstrip())
            place = source.at(line + error.lineno - 1)
            # The longest word that can be cut in two is -Infinity.
            if has_ended or not (is_open or error.pos > len(held) - 10):
                problem = "the file is cut short" if is_open else error.msg.removesuffix(" at")
                raise InputError(
                    f"{place}: not valid JSON ({problem}). Fix it, and delete any comment or Markdown code "
                    "fence. If the file holds one record a line, add --format jsonl."
                ) from None
            if len(held) - at > MAX_RECORD_BYTES:
                raise InputError(
                    f"{place}: one JSON value is over the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                    "Save the records as JSONL, or as an array at the top."
                ) from None
            # What is held at least doubles, so that a long record is parsed only a few times.
            more = file.read(max(size, len(held) - at))
            held, at, line, has_ended = held[at:] + more, 0, line + held.count("\n", 0, at), not more


def _after_space(text: str, at: int) -> int:
    return found.end() if (found := _SPACE.match(text, at)) else at


def _keys_are_columns(document: dict[str, Any], by_column: list[dict[str, Any]], source: Source) -> bool:
    """Tells whether an object of objects is laid out by column or by row, since pandas writes both."""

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
    """Finds the records in a document that is one object: under a key, or in one of pandas' layouts."""
    try:
        document = json.loads(text)
    except ValueError:
        return [text]
    if not isinstance(document, dict) or not document or any(map(looks_like_turns, document.values())):
        return [text]
    if log_kind(document) and (request_in(document) or "turns" in document):
        return [text]
    if "frames_version" in document and isinstance(document.get("examples"), list):
        return [json.dumps(example) for example in document["examples"]]  # As `parity frames` prints them.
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
            source.note_unread(key for key in document if key != lists[0])
            source.note(f"the records are taken from the key {quoted(lists[0])}.")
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
