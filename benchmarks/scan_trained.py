"""Seeded chats for the scan's benchmark, prepared as a trainer would with the loss on the answers."""

import json
import random
from pathlib import Path
from typing import Any

from benchmarks.scan_data import WORDS

_PLANTED_LINE = 77


def _prepared(tokenizer: Any, messages: list[dict[str, str]]) -> dict[str, Any]:
    ids: list[int] = []
    labels: list[int] = []
    for count, message in enumerate(messages, 1):
        is_question = message["role"] == "user"
        ids = tokenizer.apply_chat_template(
            messages[:count], add_generation_prompt=is_question, return_dict=False
        )
        labels += [-100 if is_question else token for token in ids[len(labels) :]]
    return {"input_ids": ids, "labels": labels}


def write_trained_rows(path: Path, model: str, megabytes: int) -> tuple[int, int]:
    """Every other row has its messages. Returns the number of rows, and the line of the one faulty row."""
    from transformers import AutoTokenizer

    tokenizer, draw, words, line = AutoTokenizer.from_pretrained(model), random.Random(0), WORDS.split(), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1_000_000:
            line += 1
            messages = [
                {"role": role, "content": " ".join(draw.choices(words, k=draw.randint(20, 200)))}
                for role in ("user", "assistant") * 2
            ]
            row = _prepared(tokenizer, messages)
            if line == _PLANTED_LINE:
                row["labels"] = [-100 if each == tokenizer.eos_token_id else each for each in row["labels"]]
            file.write(json.dumps(row | {"messages": messages} if line % 2 else row) + "\n")
    return line, _PLANTED_LINE
