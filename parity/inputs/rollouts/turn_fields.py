"""Reads the prompt, the output and the masks of one turn of a rollout."""

from itertools import zip_longest
from typing import Any

import msgspec

from parity.cases import TokenIds
from parity.data import BadRecordError
from parity.data.log_shapes import (
    OUTPUT_ID_KEYS,
    PROMPT_ID_KEYS,
    SAMPLE_MASKS,
    Record,
    first_given,
)
from parity.inputs.trained.answers import attention_of, padding_in
from parity.inputs.trained.loss_columns import refuse_other_masks


def output_of(turn: Record) -> list[int]:
    return as_ids(first_given(holder_of(turn), OUTPUT_ID_KEYS), "an output")


def prompt_of(turn: Record) -> list[int]:
    return as_ids(first_given(turn, PROMPT_ID_KEYS), "a prompt")


def holder_of(turn: Record) -> Record:
    choices = turn.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else turn


def as_ids(value: Any, whose: str) -> list[int]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # Some frameworks wrap each row in a batch of one.
    try:
        return msgspec.convert(value, TokenIds, strict=False)
    except msgspec.ValidationError:
        raise BadRecordError(
            f"the IDs of {whose} are missing, or are not one list of whole numbers"
        ) from None


def as_flags(mask: Any) -> list[int]:
    if isinstance(mask, list):
        mask = [int(flag) if type(flag) is bool else flag for flag in mask]
    return as_ids(mask, "the mask")


def mask_or_padding(turn: Record) -> list[int] | None:
    """With no loss mask, an attention mask that hides an output's end may still hide its stop token."""
    mask, attention = mask_of(turn), turn.get("attention_mask")
    if mask is None and isinstance(attention, list) and attention[-1:] == [0]:
        return as_flags(attention)[len(prompt_of(turn)) :] or None
    return mask


def mask_of(turn: Record) -> list[int] | None:
    """A token is trained if every mask says so. They end together, and may start at the prompt."""
    masks = [as_flags(each) for each in map(turn.get, (*SAMPLE_MASKS, "completion_mask")) if each is not None]
    if not masks:
        refuse_other_masks(turn)
    flags = zip_longest(*map(reversed, masks), fillvalue=0)
    return [int(all(each)) for each in flags][::-1] if masks else None


def _leading_zeros(mask: list[int]) -> int:
    """A mask of only zeros marks no padding."""
    return next((at for at, flag in enumerate(mask) if flag), 0)


def prompt_and_sample(turn: Record) -> tuple[list[int], list[int]]:
    """Both may be padded, and an output may go on with the observation, which its mask leaves out."""
    prompt, output = prompt_of(turn), output_of(turn)
    attention = attention_in(turn, prompt + output)
    attention = attention if isinstance(attention, list) else []
    before = _leading_zeros(attention) if len(attention) in (len(prompt), len(prompt + output)) else 0
    after = _leading_zeros(attention[len(prompt) :][::-1]) if len(attention) == len(prompt + output) else 0
    return prompt[before:], output[: len(output) - max(after, _leading_zeros((mask_of(turn) or [])[::-1]))]


def attention_in(turn: Record, ids: list[int]) -> Any:
    """GRPO marks the padding of a prompt and that of a completion in masks of their own."""
    if turn.get("attention_mask") is not None:
        return turn["attention_mask"]
    prompt, own = (as_flags(turn.get(name) or []) for name in ("prompt_mask", "completion_mask"))
    return attention_of(prompt, len(ids), padding_in(ids, own) if any(own) else 0)
