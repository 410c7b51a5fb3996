"""Turns what GRPO and RLOO generate into rows. Their batches hold only prompts, and no IDs."""

from collections.abc import Iterator, Sequence
from typing import Any

from transformers.utils import get_json_schema

from parity.callback.batches import Row
from parity.callback.sources import source_in
from parity.cases.trained_row import CONTINUED, SAMPLED


def generated_rows(trainer: Any, prompts: Sequence[Any], result: Sequence[Any], size: int) -> Iterator[Row]:
    """`result` is what the trainer's `_generate` returned, and `size` that of the tokenizer's vocabulary.

    A row ends with its first sampled turn. Those after a tool's result follow no prompt that was rendered.
    """
    prompt_ids, completion_ids, *rest = result
    masks, completions = rest[:2] if len(rest) > 1 else (None, rest[0])  # RLOO runs no tools.
    tools = _tools(trainer, len(prompts))
    for at, (prompt, head, sample) in enumerate(zip(prompts, prompt_ids, completion_ids, strict=True)):
        sample = list(sample[: [*masks[at], 0].index(0)] if masks else sample)
        # An embedding may have spare rows, which the model can sample, and which spell nothing.
        known = next((place for place, token in enumerate(sample) if token >= size), len(sample))
        source = {
            "prompt": prompt,
            "completion": completions[at] if isinstance(prompt, str) else completions[at][:1],
            "tools": tools[at],
            "chat_template_kwargs": getattr(trainer, "chat_template_kwargs", None) or None,
        }
        yield {
            "input_ids": [*map(int, head), *map(int, sample[:known])],
            "token_loss_mask": [0] * len(head) + [1] * known,
            SAMPLED: True,
            CONTINUED: known < len(sample) or bool(getattr(trainer.args, "mask_truncated_completions", 0)),
            # A `rollout_func` builds its prompts as it likes.
            **({} if getattr(trainer, "rollout_func", None) else source_in(source, "text")),
        }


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
