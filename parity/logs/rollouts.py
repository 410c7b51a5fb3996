"""Reads rollouts: a row of turns, a row for each turn, or a row that a trainer joined into one sequence."""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from parity.cases import TokenIds
from parity.cases.logged import Rollout
from parity.data import BadRecordError, Dataset, Reader, ReadOptions, Source, open_records
from parity.data.chunks import CHUNK_BYTES
from parity.data.datasets import read_all
from parity.data.json_records import parse_value
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    RESPONSE_MASKS,
    ROLLOUT_KEYS,
    Record,
    first_given,
    turns_in,
)
from parity.data.options import ID_COLUMNS
from parity.data.readers import Names
from parity.trained.layouts import trained_row

_GROUP_KEYS = (*ROLLOUT_KEYS, "session_id", "conversation_id")
_NUMBER_KEYS = ("turn", "turn_index", "turn_idx", "turn_id", "sequence_id")
_MOST_OPEN_TOKENS = 16_000_000
_TOKENS_FOR_AN_ENTRY = 100


def open_rollouts(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES
) -> Reader[list[Rollout]]:
    """The reader remembers each rollout's last turn, so it is iterated once."""
    return open_records(names, options, _Rollouts().read, chunk_bytes)


def read_rollouts(names: Sequence[str], options: ReadOptions) -> Dataset[list[Rollout]]:
    return read_all(open_rollouts(names, options))


class _LastTurn(NamedTuple):
    prompt: "array[int]"
    output: "array[int]"
    turns: int
    number: Any

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.output) + _TOKENS_FOR_AN_ENTRY


class _Rollouts:
    def __init__(self) -> None:
        self._open: OrderedDict[bytes, _LastTurn] = OrderedDict()
        self._open_tokens = 0

    def read(self, record: Record, file: Source) -> Rollout:
        if isinstance(record.get("turns"), str):  # In a cell, a list can only stand as JSON.
            record = record | {"turns": parse_value(record["turns"])}
        found = list(turns_in(record))
        if joined := _as_one_sequence(record, found):
            return joined
        if any(turn.get("messages") for turn in found):
            file.note("the turns' `messages` were not rendered: each prompt is held against the turn before.")
        turns = [(_ids(first_given(each, PROMPT_ID_KEYS), "a prompt"), _output_of(each)) for each in found]
        rollout = first_given(record, _GROUP_KEYS)
        if len(turns) != 1 or rollout is None:
            return Rollout(turns)
        key = msgspec.json.encode([file.name, rollout, record.get("attempt_id")])
        return self._continued(key, turns[0], first_given(record, _NUMBER_KEYS), file)

    def _continued(self, key: bytes, turn: tuple[list[int], list[int]], number: Any, file: Source) -> Rollout:
        last = self._open.pop(key, None)
        self._open_tokens -= last.size if last else 0
        if last and type(number) is type(last.number) is int and number <= last.number:
            file.note("some turns do not stand in their order, and were not held against the one before.")
            last = None
        self._open[key] = _LastTurn(
            array("I", turn[0]), array("I", turn[1]), last.turns + 1 if last else 1, number
        )
        self._open_tokens += self._open[key].size
        while self._open_tokens > _MOST_OPEN_TOKENS and len(self._open) > 1:
            self._open_tokens -= self._open.popitem(last=False)[1].size
            file.note(
                f"a turn is not held against one that stands over {_MOST_OPEN_TOKENS:,} tokens before it."
            )
        return (
            Rollout([(last.prompt.tolist(), last.output.tolist()), turn], last.turns - 1)
            if last
            else Rollout([turn])
        )


def _ids(value: Any, whose: str) -> list[int]:
    if isinstance(value, str):
        value = parse_value(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # Some frameworks wrap each row in a batch of one.
    try:
        return msgspec.convert(value, TokenIds, strict=False)
    except msgspec.ValidationError:
        raise BadRecordError(
            f"the IDs of {whose} are missing, or are not one list of whole numbers"
        ) from None


def _output_of(turn: Record) -> list[int]:
    choices = turn.get("choices")
    holder = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else turn
    return _ids(first_given(holder, OUTPUT_ID_KEYS), "an output")


def _as_one_sequence(record: Record, turns: list[Record]) -> Rollout | None:
    mask = first_given(record, RESPONSE_MASKS)
    if len(turns) == 1 and turns[0] is record and mask is not None:
        ids = _ids(first_given(record, PROMPT_ID_KEYS), "a prompt") + _output_of(record)
    elif not turns and record.get("tokens") is not None and "response_length" in record:
        ids = _ids(record["tokens"], "the row")
    elif not turns and first_given(record, ID_COLUMNS) is not None:
        row = trained_row(record)
        return Rollout(sequence=_ids(row.ids, "the row"), ends=[end for _, end in row.trained])
    else:
        return None
    flags = _ids([] if mask is None else mask, "the mask")
    if len(flags) > len(ids):
        raise BadRecordError(f"the mask has {len(flags):,} values for {len(ids):,} IDs")
    start = len(ids) - len(flags)
    return Rollout(
        sequence=ids, ends=[at for at, pair in enumerate(pairwise(flags), start + 1) if pair == (1, 0)]
    )
