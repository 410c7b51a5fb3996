"""Tells whether files hold a table, texts, chats, trained rows or a log, where the user does not say."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import DataFiles, Kind, format_of
from parity.data.fields import first_records, record_chunks, values_by_field
from parity.data.json_records import looks_like_turns
from parity.data.log_shapes import (
    BODY_KEYS,
    OLLAMA_COUNT,
    PROMPT_ID_KEYS,
    RESPONSE_MASKS,
    ROLLOUT_KEYS,
    log_kind,
)
from parity.data.options import CSV_FORMATS, ID_COLUMNS, JSON_FORMATS, ReadOptions
from parity.data.sources import Source
from parity.data.texts import query_with_documents
from parity.errors import InputError

TOKENS = "tokens"
"""A column of this name may hold a row's IDs, or its words, or their count."""
_MAY_BE_IDS = re.compile(r"(?i).*(token(?!_type)|encod|(input|text|prompt).?ids).*|ids")
_TEXT_FIELDS = {"text", "prompt", "content"}
_COMPLETION_FIELDS = {"prompt", "completion"}
_LOG_FIELDS = {*BODY_KEYS, *PROMPT_ID_KEYS, "turns", "traces", "nodes"}
_SIGNS_OF_A_LOG = (
    *PROMPT_ID_KEYS,
    "prompt_tokens",
    OLLAMA_COUNT,
    "custom_id",
    "sglext",
    '"sampled"',
    *ID_COLUMNS,
)
_SIGNS_OF_IDS = re.compile(rb'"tokens"\s*:\s*\[\s*\d')
_OF_A_ROLLOUT = {*ROLLOUT_KEYS, *RESPONSE_MASKS, "session_id", "conversation_id", "is_last_step"}
_KindOf = Callable[[list[Any]], Kind | None]


def guess_kind(files: DataFiles, options: ReadOptions, is_pooling: bool = False) -> Kind:
    """Judges by the first records. Read as texts or chats, the IDs of later ones would be passed over."""
    kind = _kind_of_first_records(files, options, is_pooling)
    for source in files.sources if kind in ("texts", "chats") else ():
        file_format = format_of(source, "texts", options)
        if file_format == "text":
            continue
        if found := _log_in(source, file_format, options, _kind_with_ids):
            raise InputError(
                f"{source.name} holds token IDs, and the first records are {kind} with none. Give "
                f"--as {found} to check the IDs, or --as {kind} to leave them out."
            )
        fields = values_by_field(first_records(source, file_format, options).items)
        if any(_MAY_BE_IDS.fullmatch(name) and any(map(is_ids, each)) for name, each in fields.items()):
            raise InputError(
                f"{source.name} seems to hold token IDs in a column of unknown name. Name it `input_ids` to "
                f"check them, or give --as {kind} to leave them out."
            )
    return kind


def _kind_with_ids(records: list[Any]) -> Kind | None:
    cells = (cell for each in records if isinstance(each, dict) for cell in each.items())
    has_ids = any((name.endswith(ID_COLUMNS) or name == TOKENS) and is_ids(value) for name, value in cells)
    return _log_kind(records) or ("trained" if has_ids else None)


def _kind_of_first_records(files: DataFiles, options: ReadOptions, is_pooling: bool) -> Kind:
    """Judges by the first file that is not empty. A table must hold no log."""
    source = next((each for each in files.sources if each.head(1)), files.sources[0])
    unclear_format = None
    try:
        file_format = format_of(source, "texts", options)
    except InputError as error:
        file_format, unclear_format = format_of(source, "table", options), error
    if file_format == "text":
        return "texts"
    chunk = first_records(source, file_format, options)
    fields = {name.strip().casefold(): values for name, values in values_by_field(chunk.items).items()}
    if fields.keys() >= {"chosen_ids", "rejected_ids"} or fields.keys() >= {"completion_ids", "label"}:
        return "trained"  # DPO, Reward and KTO name their columns as logs of rollouts do.
    if fields.keys() >= {"prompt_ids", "completion_ids"} and fields.keys().isdisjoint(_OF_A_ROLLOUT):
        return "trained"  # So do GRPO and RLOO.
    if "chosen_input_ids" in fields:
        return "trained"
    if kind := _kind_with_ids(chunk.items):
        return kind
    has_one_odd_column = len(fields) < 2 and not fields.keys() & _TEXT_FIELDS
    if (
        unclear_format
        and options.field is None
        and (has_one_odd_column or len(chunk.problems) * 10 > len(chunk))
    ):
        raise unclear_format  # The file may be plain text, whose first line is no header.
    if options.field is not None:
        fields = {options.field: fields.get(options.field.strip().casefold(), [])}
    if any(looks_like_turns(value) for values in (chunk.items, *fields.values()) for value in values):
        return "chats"
    is_corpus = ("text" in fields and file_format not in CSV_FORMATS) or fields.keys() >= _COMPLETION_FIELDS
    is_one_text = len(fields) == 1 and fields.keys() <= _TEXT_FIELDS
    is_bare = any(isinstance(record, str) for record in chunk.items) and not fields
    has_pairs = is_pooling and query_with_documents(fields)
    if options.field is not None or is_corpus or is_one_text or is_bare or has_pairs:
        return "texts"
    kinds = (_log_in(each, format_of(each, "table", options), options) for each in files.sources)
    return next(filter(None, kinds), "table")


def check_is_a_table(files: list[tuple[Source, str]], options: ReadOptions) -> None:
    """Refuses a log of requests, and notes a column of IDs. As a table's cells, IDs are only digits."""
    for source, file_format in files:
        if kind := _log_in(source, file_format, options):
            raise InputError(f"{source.name} holds logged {kind}, not a table. Check it with --{kind}.")
    source, file_format = files[0]
    if file_format not in CSV_FORMATS:
        fields = values_by_field(first_records(source, file_format, options).items)
        if fields.keys() >= _COMPLETION_FIELDS:
            source.note(
                "`prompt` and `completion` were checked as table columns. Use --texts or --chats to check "
                "them as a prompt and its completion."
            )
        source.note_unread_ids(name for name, values in fields.items() if is_ids(values[0]))


def is_ids(value: Any) -> bool:
    if isinstance(value, str):  # In a cell, a list can only stand as JSON.
        return re.match(r"\[+\s*-?\d+\s*[,\]]", value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return type(first) is int or (isinstance(first, list) and bool(first) and type(first[0]) is int)


def _log_in(
    source: Source, file_format: str, options: ReadOptions, kind_of: _KindOf | None = None
) -> Kind | None:
    """A log may open with any number of other lines, so a file that could be one is read to its end."""
    copy, kind_of = Source(source.name, source.path), kind_of or _log_kind
    records = first_records(copy, file_format, options).items if copy.head(1) else []
    if file_format in JSON_FORMATS:
        may_be_one = any(
            any(key.encode() in block for key in _SIGNS_OF_A_LOG) or _SIGNS_OF_IDS.search(block)
            for block in _blocks(copy)
        )
    else:
        may_be_one = any(name.partition(".")[0] in _LOG_FIELDS for name in values_by_field(records))
    chunks = record_chunks(copy, file_format, options, CHUNK_BYTES) if may_be_one else ()
    return kind_of(records) or next(filter(None, (kind_of(chunk.items) for chunk in chunks)), None)


def _blocks(source: Source) -> Iterator[bytes]:
    """Yields the file in blocks that overlap, so that no key is cut in two."""
    with source.open() as content:
        last = b""
        for block in iter(partial(content.read, CHUNK_BYTES), b""):
            yield last[-64:] + block
            last = block


def _log_kind(records: list[Any]) -> Kind | None:
    return next(filter(None, map(log_kind, records)), None)
