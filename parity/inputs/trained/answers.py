"""Turns a record that holds its answers apart, as preference and RL trainers do, into one for each answer."""

from collections.abc import Container, Mapping
from itertools import compress, takewhile
from typing import Any, NamedTuple

from parity.cases.trained_row import CONTINUED, MAY_BE_CUT, REJECTED, SAMPLED, SCORED
from parity.data import BadRecordError, ReadOptions
from parity.data.log_shapes import SAMPLE_MASKS
from parity.inputs.trained.loss_columns import refuse_other_masks

_PROMPT_IDS, _ANSWERS = "prompt_ids", ("chosen", "rejected", "completion")
ANSWER_IDS = tuple(f"{name}_ids" for name in _ANSWERS)
PARTS = (_PROMPT_IDS, *ANSWER_IDS, "prompt_mask", "completion_mask", "tool_mask")
"""The columns that hold a value for each token of the prompt, or of an answer."""
_USED = (*PARTS, *_ANSWERS, "prompt", "label", "messages", "conversations", "text")


class Answer(NamedTuple):
    name: str
    id_columns: tuple[str, ...]
    """The model is fed these, one after the other. A reward model's have the prompt in them."""

    def source_in(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the record without its IDs, with this answer where a record for SFT would have it."""
        prompt: Any = record.get("prompt")
        answer: Any = record.get(self.name)
        rest = {name: value for name, value in record.items() if name not in _USED}
        if _is_split_in_a_word(record):
            return rest | {"text": prompt + answer}
        if self.name == "completion" or (_PROMPT_IDS in self.id_columns and type(prompt) is type(answer)):
            return rest | {"prompt": prompt, "completion": answer}
        is_in_two = isinstance(prompt, str | list) and type(prompt) is type(answer)
        if is_in_two and answer[: len(prompt)] != prompt:
            answer = prompt + answer
        return rest | {"text" if isinstance(answer, str) else "messages": answer}


def _is_split_in_a_word(record: Mapping[str, Any]) -> bool:
    """Given two texts and no prompt, TRL adds what they share as the last of the three columns.

    That may end inside a word, and is no prompt that anyone will send.
    """
    names = [name for name in record if name in ("prompt", *_ANSWERS) and record[name] is not None]
    if names[2:] != ["prompt"] or not all(isinstance(record[name], str) for name in names):
        return False
    one, other, prompt = (record[name] for name in names)
    return one[:1] != other[:1] and bool(prompt[-1:].strip())


def answers_among(columns: Container[str]) -> list[Answer]:
    prompt = (_PROMPT_IDS,) if _PROMPT_IDS in columns else ()
    names = [name for name in _ANSWERS if f"{name}_ids" in columns and (prompt or name != "completion")]
    return [Answer(name, (*prompt, f"{name}_ids")) for name in names]


def one_for_each_answer(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the record itself if it has no such columns."""
    if whole := whole_pair(record):
        return whole
    answers = answers_among({name for name, value in record.items() if value is not None})
    return [each.source_in(record) | _row(record, each) for each in answers] or [record]


def whole_pair(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """ORPO, CPO and LLaMA-Factory hold each answer with its prompt, as in `chosen_input_ids`."""
    return [
        {column: record.get(f"{name}_{column}") for column in ("input_ids", "attention_mask", "labels")}
        | {REJECTED: name == "rejected"}
        for name in ("chosen", "rejected")
        if record.get(f"{name}_input_ids") is not None
    ]


def as_collated(row: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """DPO and KTO save their rows whole, and cut them only as they make a batch."""
    if not row.get(MAY_BE_CUT) or (limit := options.max_length) is None:
        return row
    kept = slice(-limit, None) if options.truncation_mode == "keep_end" else slice(limit or None)
    return row | {name: row[name][kept] for name in ("input_ids", "completion_mask")} | {MAY_BE_CUT: False}


def _row(record: Mapping[str, Any], answer: Answer) -> dict[str, Any]:
    (*_, column), label = answer.id_columns, record.get("label")
    if answer.name == "completion" and label is None:  # Only KTO labels a completion.
        return _sampled_row(record)
    prompt = list(compress(*_with_mask(record, _PROMPT_IDS, "prompt_mask")))
    ids = list(compress(*_with_mask(record, column, "completion_mask")))
    row: dict[str, Any] = {"input_ids": prompt + ids}
    is_undesirable = answer.name == "completion" and str(label).lower() in ("false", "0")
    row[REJECTED] = answer.name == "rejected" or is_undesirable
    if _PROMPT_IDS not in answer.id_columns:
        return row | {SCORED: True}
    return row | {"completion_mask": [0] * len(prompt) + [1] * len(ids), MAY_BE_CUT: True}


def _sampled_row(record: Mapping[str, Any]) -> dict[str, Any]:
    prompt, attended = _with_mask(record, _PROMPT_IDS, "prompt_mask")
    ids, own = _with_mask(record, "completion_ids", "completion_mask")
    if not (names := [name for name in SAMPLE_MASKS if record.get(name) is not None]):
        refuse_other_masks(record)
    masks = [
        record[name][len(prompt) :]
        if _is_as_long(record[name], prompt + ids)
        else _with_mask(record, "completion_ids", name)[1]
        for name in names
    ]
    if _is_as_long(record.get("attention_mask"), prompt + ids):
        attended = record["attention_mask"]
    return dict.fromkeys(names) | {
        "input_ids": prompt + ids,
        "attention_mask": attention_of(attended, len(prompt + ids), padding_in(ids, own)),
        "token_loss_mask": [0] * len(prompt) + [int(all(each)) for each in zip(own, *masks, strict=False)],
        SAMPLED: True,
        **({} if any(own) else {CONTINUED: True}),  # GRPO can mask the whole of a sample that was cut off.
    }


def padding_in(ids: list[int], completion_mask: list[int]) -> int:
    """Only zeros on a last run of one ID mark padding. The others mask the loss."""
    backwards = zip(reversed(ids), reversed(completion_mask), strict=False)
    return sum(1 for _ in takewhile(lambda each: each == (ids[-1], 0), backwards))


def attention_of(prompt_mask: list[int], length: int, padding: int) -> list[int]:
    """A `prompt_mask` of only zeros is a loss mask, as in verifiers, and hides nothing."""
    start = prompt_mask if any(prompt_mask) else []
    return (start + [1] * length)[: length - padding] + [0] * padding


def _is_as_long(mask: object, ids: list[int]) -> bool:
    return isinstance(mask, list) and len(mask) == len(ids)


def _with_mask(record: Mapping[str, Any], name: str, mask_name: str) -> tuple[list[int], list[int]]:
    values, mask = record.get(name), record.get(mask_name)
    if not isinstance(values, list | None):
        raise BadRecordError(f"`{name}` is not a list of whole numbers")
    if values is None or mask is None:
        return values or [], [1] * len(values or ())
    if not _is_as_long(mask, values):
        raise BadRecordError(f"`{mask_name}` does not have one value for each of `{name}`")
    return values, mask
