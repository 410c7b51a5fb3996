"""Turns what GRPO and RLOO generate into rows. Their batches hold only prompts, and no IDs."""

from collections.abc import Iterator, Sequence
from typing import Any

from transformers.utils import get_json_schema

from parity.callback.batches import Row
from parity.callback.sources import source_in
from parity.cases.trained_row import CONTINUED, SAMPLED, Span, spans_of

_UNPARSED = {"role": "assistant", "content": ""}
"""Stands for a sample that the trainer does not return as a message. Only its prompt is compared."""


def generated_rows(trainer: Any, prompts: Sequence[Any], result: Sequence[Any], size: int) -> Iterator[Row]:
    """`result` is what the trainer's `_generate` returned, and `size` that of the tokenizer's vocabulary.

    A row holds every sampled turn, with the tools' results between them.
    """
    prompt_ids, completion_ids, *rest = result
    masks, completions = rest[:2] if len(rest) > 1 else (None, rest[0])  # RLOO runs no tools.
    if is_unparsed := any(each.__name__ == "DistillationTrainer" for each in type(trainer).__mro__):
        completions = ["" if isinstance(each, str) else [_UNPARSED] for each in prompts]
    tools = _tools(trainer, len(prompts))
    for at, (prompt, head, sample) in enumerate(zip(prompts, prompt_ids, completion_ids, strict=True)):
        # An embedding may have spare rows, which the model can sample, and which spell nothing.
        known = next((place for place, token in enumerate(sample) if token >= size), len(sample))
        mask = list(map(int, masks[at])) if masks else [1] * len(sample)
        turns = _recorded_turns(spans_of(mask[:known]), sample, completions[at], trainer)
        turns = turns[:1] if is_unparsed else turns
        end = turns[-1][1] if turns else 0
        said = completions[at] if isinstance(prompt, str) else _through(len(turns), completions[at])
        source = {
            "prompt": prompt,
            "completion": said,
            "tools": tools[at],
            "chat_template_kwargs": getattr(trainer, "chat_template_kwargs", None) or None,
        }
        yield {
            "input_ids": [*map(int, head), *map(int, sample[:end])],
            "token_loss_mask": [0] * len(head) + mask[:end],
            SAMPLED: True,
            CONTINUED: known < len(sample) or bool(getattr(trainer.args, "mask_truncated_completions", 0)),
            # A `rollout_func` builds its prompts as it likes.
            **({} if getattr(trainer, "rollout_func", None) else source_in(source, "text")),
        }


def _recorded_turns(turns: list[Span], sample: Sequence[int], completion: Any, trainer: Any) -> list[Span]:
    """Stops where an environment wrote into the middle of an answer, or a tool gave more than text."""
    stops = getattr(trainer, "eos_token_ids", None) or [getattr(trainer, "eos_token_id", None)]
    count = next((at for at, (_, end) in enumerate(turns, 1) if sample[end - 1] not in stops), len(turns))
    has_parts = any(isinstance(each, dict) and isinstance(each.get("content"), list) for each in completion)
    return turns[: 1 if has_parts else count]


def _through(count: int, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the messages up to the end of that many answers, and at least of the first."""
    ends = [at for at, each in enumerate(messages, 1) if each.get("role") == "assistant"]
    return messages[: max(ends[:count], default=1)]


def _tools(trainer: Any, count: int) -> list[list[Any] | None]:
    if getattr(trainer, "environment_factories", None):
        names, given = trainer._batch_environments, trainer._env_tools
    else:
        names, given = [None] * count, {None: getattr(trainer, "tools", None) or ()}
    schemas = {
        name: [tool if isinstance(tool, dict) else get_json_schema(tool) for tool in given[name]]
        for name in set(names)
    }
    return [schemas[name] or None for name in names]
