"""Reads rollouts: a row of turns, a row for each turn, or a row that a trainer joined into one sequence."""

import dataclasses
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from itertools import chain, count, islice, pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.cases.logged import LoggedTurns
from parity.cases.trained_row import TrainedRow
from parity.data import BadRecordError, Chunk, Reader, ReadOptions, Source
from parity.data.fields import record_chunks
from parity.data.log_dialects import as_vllm_logs
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    RESPONSE_MASKS,
    ROLLOUT_KEYS,
    Record,
    first_given,
    graphs_in,
    parts_of,
    turns_in,
    unpacked,
)
from parity.data.options import ID_COLUMNS
from parity.data.readers import Names
from parity.errors import InputError
from parity.inputs.rollouts.graphs import read_graphs
from parity.inputs.rollouts.joining import LooseTurn, TurnIndex, pairs_of
from parity.inputs.rollouts.masks import Masked, joined
from parity.inputs.rollouts.texts import Said, said_in
from parity.inputs.rollouts.turn_fields import (
    as_ids,
    attention_in,
    holder_of,
    mask_of,
    mask_or_padding,
    output_of,
    prompt_and_sample,
    prompt_of,
)
from parity.inputs.trained import trained_row

_GROUP_KEYS = (*ROLLOUT_KEYS, "session_id", "conversation_id")
_SAMPLE_KEYS = ("attempt_id", "sample_index", "sample_idx", "sample_id", "repetition_id")
_LABEL_HOLDERS = ("metadata", "meta", "info", "extra_info")
_NUMBER_KEYS = ("turn", "turn_index", "turn_idx", "turn_id")
_TIME_KEYS = ("sequence_id", "timestamp", "created", "created_at", "start_time", "time")
_TURN_LISTS = ("turns", "trajectory", "steps")
_TEXT_ALONE = "text alone proves nothing about drift. Log each turn's prompt_token_ids and token_ids"
_NO_ROLLOUT = "a turn names no rollout, so no second turn can be found for it. Give each row a rollout_id"
_SEVERAL_SAMPLES = "a turn has several samples, and the row does not say which one was continued"
NO_IDS = "a turn lacks the IDs of its prompt or of its output. Log each turn with return_token_ids"
NO_SAMPLE = "the rollout ended before the model gave any sample, and so trains nothing"
_DEEPEST = 6


class RolloutRow(msgspec.Struct, frozen=True, omit_defaults=True):
    turns: list[LoggedTurns] = []
    """Each prompt in the row, with the turn before it."""
    sequence: TrainedRow | None = None
    """The one sequence that a trainer joined them into."""
    gap: str | None = None
    """Why the row, or a part of it, cannot be compared."""
    masked: list[Masked] = []
    """Its turns under their own masks."""
    may_stand_alone: bool = False
    """It is a masked sequence that only a shared ID ties to the turn before it."""
    said: list[Said] = []
    """The samples whose text was logged beside their IDs."""


class RolloutReader(Reader[list[RolloutRow]]):
    """From the first turn that has a row of its own, the files are read twice: to join, and to give rows."""

    def __init__(self, names: Names, options: ReadOptions, chunk_bytes: int) -> None:
        super().__init__(names, options, "records", chunk_bytes)

    def _chunks(self) -> Iterator[Chunk[list[RolloutRow]]]:
        chunks = self._unjoined()
        for given, chunk in enumerate(chunks):
            if any(isinstance(each, LooseTurn) for each in chunk.items):
                yield from self._joined(chain([chunk], chunks), given)
                return
            yield chunk

    def _joined(self, rest: Iterator[Chunk[list[Any]]], given: int) -> Iterator[Chunk[list[RolloutRow]]]:
        def as_row(item: RolloutRow | LooseTurn) -> RolloutRow:
            return item if isinstance(item, RolloutRow) else replace(linked(item), said=list(item.said))

        def linked(item: LooseTurn) -> RolloutRow:
            found, sequence = index.joined(next(rows), item.prompt), item.sequence
            if sequence and not sequence.trained and index.trains(item.rollout):
                sequence = None  # A rollout may train only some of its turns.
            masked = joined([(item.start, sequence)] if sequence else [])
            if isinstance(found, str):
                return RolloutRow(gap=found, masked=masked)
            if found.turn == 1 and sequence and not (item.is_listed or index.goes_on(item.rollout)):
                return RolloutRow(sequence=sequence)
            is_tied = (item.number, item.time) != (None, None) or not found.prompt
            is_tied = is_tied or item.prompt[: len(found.prompt)] == found.prompt
            return RolloutRow(
                [replace(found, next_output=item.output)],
                masked=masked,
                may_stand_alone=bool(sequence) and found.turn > 1 and not is_tied,
            )

        try:
            with closing(TurnIndex()) as index:
                loose = (
                    (chunk.file, each)
                    for chunk in rest
                    for each in chunk.items
                    if isinstance(each, LooseTurn)
                )
                for row, (file, turn) in enumerate(loose):
                    index.add(row, file, turn)
                index.join()
                rows = count()
                yield from (chunk.convert(as_row) for chunk in islice(self._unjoined(), given, None))
        except sqlite3.OperationalError as error:
            raise InputError(
                f"{self.name} cannot be sorted on disk: {error}. Set TMPDIR to a folder with room."
            ) from None

    def _unjoined(self) -> Iterator[Chunk[list[Any]]]:
        for source, file_format in self._files:
            for chunk in record_chunks(source, file_format, self._options, self._chunk_bytes):
                held = chunk.convert(_samples)
                numbers = [at for at, each in zip(held.numbers, held.items, strict=True) for _ in each]
                samples = held.with_items([sample for each in held.items for sample in each])
                yield dataclasses.replace(samples, numbers=numbers).convert(partial(_row, source))


def _samples(record: Any) -> list[Record]:
    """Returns the record, or each rollout of a batch that has a list under each key, as SkyRL's does."""
    if not isinstance(record, dict):
        raise BadRecordError("not a JSON object, as a record must be")
    record = unpacked(record)
    prompts, ends = first_given(record, PROMPT_ID_KEYS), record.get("is_last_step")
    is_stepwise = isinstance(ends, list)
    if not (isinstance(prompts, list) and len(prompts) > (not is_stepwise) and isinstance(prompts[0], list)):
        return [record]
    columns = {
        key: each for key, each in record.items() if isinstance(each, list) and len(each) == len(prompts)
    }
    if any(
        record.get(key) and key not in columns for key in (*OUTPUT_ID_KEYS, *RESPONSE_MASKS, "is_last_step")
    ):
        raise BadRecordError("a batch whose lists of prompts, responses and masks differ in length")
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if not is_stepwise:
        return rows
    starts = sorted({0, len(rows), *(at for at, row in enumerate(rows, 1) if row["is_last_step"])})
    return [{"turns": rows[start:stop]} for start, stop in pairwise(starts)]


def _row(file: Source, record: Record) -> RolloutRow | LooseTurn:
    if traces := graphs_in(record):
        turns, masked, lacks_ids = read_graphs(traces)
        if lacks_ids:
            return RolloutRow(turns, gap=NO_IDS if turns else _TEXT_ALONE, masked=masked)
        return RolloutRow(turns, gap=None if masked else NO_SAMPLE, masked=masked)
    record = _with_streams_joined(record)
    found = list(turns_in(record))
    labels = _labels(record, found)
    name, order = _name(labels), (_number(labels), _time(labels))
    sequence = _as_one_sequence(record, found)
    sequence = sequence and replace(sequence, sampled=True)
    if not found:
        if not sequence and record.get("error") and [] in map(record.get, _TURN_LISTS):
            return RolloutRow(gap=NO_SAMPLE)
        if not (sequence and sequence.trained and sequence.is_one_document):
            return RolloutRow(sequence=sequence, gap=None if sequence else _TEXT_ALONE)
        is_of_a_batch = "rollout_id" in labels and order[0] is None  # slime counts its steps so.
        start = sequence.trained[0][0]
        return LooseTurn(
            None if is_of_a_batch else name, *order, *_ids_of_step(sequence, start), sequence, start
        )
    if any(turn.get("messages") for turn in found):
        file.note("the turns' `messages` were not rendered: each prompt is compared with the turn before.")
    if any(len(each["choices"]) > 1 for each in _objects(record) if isinstance(each.get("choices"), list)):
        return RolloutRow(gap=_SEVERAL_SAMPLES)
    said = [each for turn in found for each in _said(file, turn)]
    gap = NO_IDS if _lacks_a_prompt(record) else None
    rollouts = _rollouts_in(record, found)
    departure = _departure(record, found) if len(rollouts) == 1 else []
    if len(found) > 1 or gap or departure:
        pairs = [pair for each in rollouts for pair in pairs_of(_in_order(each))] + departure
        masked = [each for turns in rollouts for each in _under_their_masks(turns)]
        return RolloutRow(pairs, sequence, gap, masked, said=said)
    is_listed = not sequence
    if sequence := sequence or _as_one_sequence(found[0], found):
        start, sequence = _start_of(found[0], sequence), replace(sequence, sampled=True)
        if not sequence.is_one_document:
            return RolloutRow(sequence=sequence, said=said)
        return LooseTurn(name, *order, *_ids_of_step(sequence, start), sequence, start, said, is_listed)
    if name or _is_in_a_list(found[0], record):
        return LooseTurn(name, *order, *_in_order(found)[0], said=said)
    return RolloutRow(gap=_NO_ROLLOUT, said=said)


def _said(file: Source, turn: Record) -> list[Said]:
    if not (logged := said_in(turn, holder_of(turn))):
        return []
    output = output_of(turn)
    if 0 in (mask_of(turn) or [])[-len(output) :]:
        file.note("a text was not compared where its IDs are partly masked: it may be that of any part.")
        return []
    return [Said(prompt_of(turn), replace(logged, ids=output))]


def _departure(record: Record, found: list[Record]) -> list[LoggedTurns]:
    """What is trained must be what was sampled, so it is judged as a next prompt is. It may be cut short."""
    given = first_given(record, ID_COLUMNS if _is_beside(record, found) else ("input_ids",))
    prompt, output = _in_order(found)[-1]
    if given in (None, history := prompt + output) or given == prompt_of(found[-1]) + output_of(found[-1]):
        return []
    sequence = trained_row({"input_ids": given, "attention_mask": record.get("attention_mask")})
    if sequence.ids[: len(history)] == history[: len(sequence.ids)]:
        return []
    return [LoggedTurns(prompt, output, sequence.ids, len(found) + 1)]


def _under_their_masks(found: list[Record]) -> list[Masked]:
    rows = ((each, _as_one_sequence(each, [each])) for each in _sorted(found))
    return joined((_start_of(turn, row), row) for turn, row in rows if row)


def _start_of(turn: Record, row: TrainedRow) -> int:
    """Returns where the output starts in a turn's row, which has lost its padding."""
    prompt = prompt_of(turn)
    attention = attention_in(turn, prompt + output_of(turn))
    hidden = attention[: len(prompt)].count(0) if isinstance(attention, list) else 0
    return min(len(prompt) - hidden, len(row.ids))


def _labels(record: Record, turns: list[Record]) -> Record:
    """Returns the fields that may name a row's rollout and its turn."""
    nested = (each for each in map(record.get, _LABEL_HOLDERS) if isinstance(each, dict))
    fields = (field for each in (*nested, *turns[:1], record) for field in each.items())
    return {key: value for key, value in fields if value not in ("", None)}


def _name(labels: Record) -> str | None:
    if (rollout := first_given(labels, _GROUP_KEYS)) is None:
        return None
    # A CSV shard holds as text what a JSON shard holds as a number.
    return ascii([str(each) for each in (rollout, *map(labels.get, _SAMPLE_KEYS))])


def _ids_of_step(sequence: TrainedRow, start: int) -> tuple[list[int], list[int]]:
    """Returns a masked turn's prompt and its output, without padding or an observation that follows."""
    stop = sequence.trained[-1][1] if sequence.trained else None
    return sequence.ids[:start], sequence.ids[start:stop]


def _lacks_a_prompt(record: Record) -> bool:
    """Tells whether a list of turns also holds one that has an output's IDs, and not a prompt's."""
    for members in _lists_in(record):
        objects = [each for each in members if isinstance(each, dict)]
        prompted = {bool(first_given(each, PROMPT_ID_KEYS)) for each in objects if _is_an_answer(each)}
        if prompted == {True, False}:
            return True
    return False


def _is_an_answer(message: Record) -> bool:
    return message.get("role") in (None, "assistant") and bool(first_given(message, OUTPUT_ID_KEYS))


def _lists_in(record: Record) -> Iterator[list[Any]]:
    """Yields each list that may hold turns, or lists of them."""
    lists = (value for each in _objects(record) for value in each.values() if isinstance(value, list))
    return (each for each in lists if len(each) > 1 and isinstance(each[0], dict | list))


def _is_in_a_list(turn: Record, holder: Any) -> bool:
    """Tells whether a lone turn stands where further ones would, and so is a whole rollout."""
    return isinstance(holder, list) or not any(each is turn for each in (*parts_of(holder), *holder.values()))


def _sorted(found: list[Record]) -> list[Record]:
    numbers = {number: turn for turn in found if (number := _number(turn)) is not None}
    return [numbers[each] for each in sorted(numbers)] if len(numbers) == len(found) else found


def _in_order(found: list[Record]) -> list[tuple[list[int], list[int]]]:
    """Returns the prompt and the sample of each turn."""
    return list(map(prompt_and_sample, _sorted(found)))


def _objects(value: Any, depth: int = _DEEPEST) -> Iterator[Record]:
    """Yields each object in a value, at any depth. Lists of IDs and of log probabilities are skipped."""
    if isinstance(value, dict):
        yield value
    elif not (isinstance(value, list) and value) or isinstance(value[0], int | float):
        return
    for member in (value.values() if isinstance(value, dict) else value) if depth else ():
        yield from _objects(member, depth - 1)


def _rollouts_in(record: Record, turns: list[Record]) -> list[list[Record]]:
    """Returns the turns of each rollout. A row may hold a group, which all start from the same prompt."""
    for members in _lists_in(record):
        held = [(own, member) for member in members if (own := list(turns_in(member)))]
        groups = [own for own, _ in held]
        are_rollouts = any(len(own) > 1 or _is_in_a_list(own[0], member) for own, member in held)
        is_whole = are_rollouts and len(groups) > 1 and sum(map(len, groups)) == len(turns)
        if is_whole and len({tuple(_in_order(each)[0][0]) for each in groups}) == 1:
            return groups
    return [turns]


def _with_streams_joined(record: Record) -> Record:
    for holder in list(_objects(record)):
        for key in holder.keys() & {"response", "chunks", "body"}:
            response = as_vllm_logs(holder[key])
            holder[key] = _whole_response(response) or response
    return record


def _whole_response(chunks: Any) -> Record | None:
    """Puts a stream together. Returns None for anything else, such as a list of whole responses."""
    if not (isinstance(chunks, list) and all(isinstance(each, dict) for each in chunks)):
        return None
    prompts = [first_given(each, PROMPT_ID_KEYS) for each in turns_in(chunks)]
    if not prompts or any(each != prompts[0] for each in prompts):
        return None
    outputs: dict[str, list[int]] = {}
    finished = set()
    for choice in (each for chunk in chunks for each in _objects(chunk.get("choices"), 1)):
        index, ids = str(choice.get("index")), as_ids(choice.get("token_ids") or [], "an output")
        if ids and index in finished and outputs[index]:
            return None
        outputs.setdefault(index, []).extend(ids)
        if choice.get("finish_reason") or choice.get("message"):
            finished.add(index)
    # A log that was made without return_token_ids must not pass for an empty output.
    choices = [{"token_ids": ids or None} for ids in outputs.values()]
    return chunks[0] | {"prompt_token_ids": prompts[0], "choices": choices} if choices else None


def _number(turn: Record) -> int | None:
    number = re.fullmatch(r"(\d{1,18})(\.0)?", str(first_given(turn, _NUMBER_KEYS)))
    return int(number[1]) if number else None


def _time(turn: Record) -> float | None:
    if (time := first_given(turn, _TIME_KEYS)) is None:
        return None
    with suppress(ValueError):
        return float(str(time))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(time)).timestamp()
    return None


def _is_beside(record: Record, turns: list[Record]) -> bool:
    """Tells whether a row of turns also holds the sequence that was trained, with its loss."""
    if turns[0] is record:  # Its `token_ids` and its masks are those of the output.
        return None not in (record.get("input_ids"), record.get("labels"))
    return first_given(record, ("labels", "token_loss_mask", *RESPONSE_MASKS)) is not None


def _as_one_sequence(record: Record, turns: list[Record]) -> TrainedRow | None:
    is_slimes = not turns and record.get("tokens") is not None and "response_length" in record
    has_ids = not is_slimes and first_given(record, ID_COLUMNS) is not None
    if has_ids and (not turns or _is_beside(record, turns)):
        return trained_row(record)
    if len(turns) == 1 and turns[0] is record and (mask := mask_or_padding(record)) is not None:
        response = output_of(record)
        ids, length = prompt_of(record) + response, len(response)
    elif is_slimes:
        ids, (length,) = (
            as_ids(record["tokens"], "the row"),
            as_ids([record["response_length"]], "the response"),
        )
        mask = mask_of(record)
    else:
        return None
    flags = [1] * min(length, len(ids)) if mask is None else mask
    if len(flags) != len(ids):
        flags = [0] * (len(ids) - length) + flags
    columns = {"input_ids": ids, "loss_mask": flags, "attention_mask": attention_in(record, ids)}
    positions = record.get("position_ids")  # A vision model has several for each token.
    is_flat = isinstance(positions, list) and len(positions) == len(ids)
    return trained_row(columns | {"position_ids": positions if is_flat else None})
