"""Builds rows by hand, as a trainer would prepare them."""

import json
from functools import cache

CHAT = [
    {"role": "user", "content": "What is the weather in the harbour?"},
    {"role": "assistant", "content": "The tide is high."},
    {"role": "user", "content": "And at 18:45?"},
    {"role": "assistant", "content": "The tide is low, the assistant answers."},
]


@cache
def tokenizer_of(folder):
    from transformers import AutoTokenizer  # `--quick` must set the hub's client up first.

    return AutoTokenizer.from_pretrained(str(folder))


def rendered(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


def chat_row(tokenizer, messages=CHAT, source=True, **options):
    """Returns a correct row, which trains each answer and whatever the template puts after it."""
    ids = rendered(tokenizer, messages, **options)
    labels = [-100] * len(ids)
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(rendered(tokenizer, messages[:at], add_generation_prompt=True, **options))
            stop = len(rendered(tokenizer, messages[: at + 1], **options))
            labels[start:stop] = ids[start:stop]
    return {"input_ids": ids, "labels": labels} | ({"messages": messages} if source else {})


def pair_row(prompt_ids, answer_ids, **columns):
    return {"input_ids": prompt_ids + answer_ids, "labels": [-100] * len(prompt_ids) + answer_ids, **columns}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def seen(report):
    """Returns the severity and the cause of each finding, beside the verdict."""
    return report.verdict, sorted({(each.severity, each.cause) for each in report.findings})
