"""The least that each command's job needs. `python -m benchmarks.floors JOB PATH...` does it once."""

import json
import os
import sys
from pathlib import Path


def load_in_vllm(*models: str) -> None:
    from vllm.tokenizers import get_tokenizer

    for model in models:
        get_tokenizer(model)


def load_in_transformers(*models: str) -> None:
    from transformers import AutoTokenizer

    for model in models:
        AutoTokenizer.from_pretrained(model)


def render_and_encode(model: str, chats: str) -> None:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    for line in Path(chats).read_bytes().splitlines():
        tokenizer.apply_chat_template(json.loads(line)["messages"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    os._exit(0)  # A check does not wait for its workers' objects to be freed either.
