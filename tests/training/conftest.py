import random

import pytest

from parity import BPETokenizer

_LINES = [
    "The well-known fox jumps over the lazy dog's back, 1234 times.",
    "def train(text, vocab_size):\n    return merges  # it's done\n",
    "Кто-то сказал: всё по-прежнему.",
    "नमस्ते दुनिया, किताब",
    "你好，世界。这是一个测试。",
    "cafe\u0301 café x² 🦜🦜\x1c\x1c\u00a0 \t ",
]


@pytest.fixture(scope="session")
def corpus():
    rng = random.Random(1)
    return "\n".join(rng.choice(_LINES) + "\n" * rng.randrange(2) for _ in range(300))


@pytest.fixture
def trained(corpus):
    tokenizer = BPETokenizer(special_tokens=["<|endoftext|>", "<pad>"])
    tokenizer.train(corpus, 400)
    return tokenizer
