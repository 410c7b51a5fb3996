"""Packs encoded records into training examples. Nothing is ever truncated."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Protocol

import msgspec

from parity.errors import InputError
from parity.models import Profile
from parity.records.layout import Layout
from parity.redaction import private

FRAMES_VERSION = 1
"""The version of the format that `parity frames` writes, as JSON or as Parquet."""
IGNORED_LABEL = -100
NO_LIMIT = 1 << 40
"""A context length in which everything fits."""
_DELIMITERS = 2


class Encoder(Protocol):
    def __call__(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]: ...


class DoesNotFitError(InputError):
    """A prompt, a record or a group is longer than the context allows."""

    def __init__(self, subject: str, length: int, room: int, fix: str) -> None:
        super().__init__(f"{subject} takes {length} tokens, and there is room for {room}. {fix}")
        self.subject, self.length, self.room, self.fix = subject, length, room, fix


class PromptDoesNotFitError(DoesNotFitError):
    """The prompt alone is longer than the context."""


class TrainingExample(msgspec.Struct, frozen=True):
    """One training example: a prompt and the records that follow it, as the trainer is given them."""

    input_ids: list[int]
    labels: list[int]
    attention_mask: list[int]
    sequences: list[list[int]]
    """The records in each sequence, as positions in the layout."""


class Frames(msgspec.Struct, frozen=True):
    prompt_text: str
    prompt_ids: list[int]
    record_ids: list[list[int]]
    examples: list[TrainingExample]


def frame_prompt(profile: Profile, ids: list[int]) -> list[int]:
    start = [profile.bos_id] if profile.add_bos else []
    end = [profile.eos_id] if profile.add_eos else []
    return start + ids + end


def room_for_records(profile: Profile, encoded_prompt: list[int]) -> int:
    """Returns how many tokens one record or one group may take beside the prompt."""
    return max(profile.context - len(frame_prompt(profile, encoded_prompt)) - _DELIMITERS, 0)


def _example(
    profile: Profile, prompt_ids: list[int], record_ids: Sequence[list[int]], sequences: list[list[int]]
) -> TrainingExample:
    """Builds one training example: the prompt, and then each sequence of records between BOS and EOS."""
    answer: list[int] = []
    for sequence in sequences:
        answer += [
            profile.bos_id,
            *chain.from_iterable(record_ids[each] for each in sequence),
            profile.eos_id,
        ]
    ids = prompt_ids + answer
    return TrainingExample(ids, [IGNORED_LABEL] * len(prompt_ids) + answer, [1] * len(ids), sequences)


def build_frames(layout: Layout, profile: Profile, encode: Encoder) -> Frames:
    text = profile.fill(layout.schema)
    encoded_prompt, *record_ids = encode([text, *layout.records])
    prompt_ids = frame_prompt(profile, encoded_prompt)
    if len(prompt_ids) > profile.context:
        raise PromptDoesNotFitError(
            f"{layout.name}: the prompt",
            len(prompt_ids),
            profile.context,
            "Raise --context, or drop columns.",
        )
    pack = _pack_groups if layout.options.mode == "grouped" else _pack_records
    packed = pack(layout, list(map(len, record_ids)), profile.context - len(prompt_ids))
    examples = [_example(profile, prompt_ids, record_ids, sequences) for sequences in packed]
    return Frames(text, prompt_ids, record_ids, examples)


def _pack_records(layout: Layout, lengths: list[int], space: int) -> Iterator[list[list[int]]]:
    capacity = space - _DELIMITERS
    for group in layout.groups:
        for record in group.records:
            if lengths[record] > capacity:
                raise DoesNotFitError(
                    layout.place(record),
                    lengths[record],
                    max(capacity, 0),
                    "Raise --context, or shorten the row.",
                )
        for run in _greedy_runs([lengths[record] for record in group.records], capacity, layout):
            yield [group.records[run]]


def _pack_groups(layout: Layout, lengths: list[int], space: int) -> Iterator[list[list[int]]]:
    sizes = [sum(lengths[record] for record in group.records) for group in layout.groups]
    for group, size in zip(layout.groups, sizes, strict=True):
        if size > space - _DELIMITERS:
            raise DoesNotFitError(
                f"{layout.name}, group {private(repr(group.key))}",
                size,
                max(space - _DELIMITERS, 0),
                "Raise --context, or split the group.",
            )
    for run in _greedy_runs([size + _DELIMITERS for size in sizes], space, layout):
        yield [group.records for group in layout.groups[run]]


def _greedy_runs(sizes: list[int], capacity: int, layout: Layout) -> Iterator[slice]:
    start = used = 0
    for position, size in enumerate(sizes):
        if used + size > capacity or position - start == layout.options.limit:
            yield slice(start, position)
            start, used = position, 0
        used += size
    if sizes:
        yield slice(start, len(sizes))
