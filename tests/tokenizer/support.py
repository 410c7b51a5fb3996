"""Texts, tokenizers to run them on, and the comparison with the reference."""

import functools
import json
import os
import random
from pathlib import Path

import tokenizers
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import parity
from parity.tokenizer.backend import Backend

FULL = os.environ.get("PARITY_FULL_SWEEP") == "1"


def seeded(examples):
    return settings(
        max_examples=examples * (20 if FULL else 1),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


FRAGMENTS = [
    *"aabbeeilnostAEST019",
    *" " * 8,
    *"\n\n\r\t\x0b\x00\x04\x1c\x85\xa0\u2003\u2028\u3000\u200b\ufffd",
    *"'\".,!-_/<>{}$▁Ġ",
    *"éñßſİΣǅʰжЯ中文字の한ﬁ①²٣५１😀𝒳，。’",
    *["e\u0301", "\u0323\u0307", "\u0316", "\u1112\u1161\u11ab", "क़", "\u0958", "👩\u200d💻"],
    *[
        "'s",
        "'T",
        "'re",
        "'LL",
        "'ve",
        "'d",
        "'m",
        "\r\n",
        "    ",
        "\n\n  ",
        "12345",
        "CamelCase",
        "HTTPServer",
    ],
    *[
        " the",
        "the",
        "ing",
        " token",
        "<s>",
        "</s>",
        "<unk>",
        "[INST]",
        "<|im_end|>",
        "<mask>",
        "<0x41>",
        "</w>",
    ],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=30).map("".join)


def random_text(rng, fragments):
    return "".join(rng.choices(FRAGMENTS, k=fragments))


@functools.cache
def prose():
    """Real English and code that every machine has."""
    folder = Path(os.__file__).parent
    return "".join(
        (folder / name).read_text("utf-8") for name in ("argparse.py", "textwrap.py", "difflib.py")
    )


def sample_texts(count, seed=0):
    rng = random.Random(seed)
    lines = prose().splitlines(keepends=True)
    mixed = [random_text(rng, rng.choice([1, 3, 10, 40, 150])) for _ in range(count)]
    starts = rng.sample(range(len(lines)), min(count // 4, len(lines)))
    return ["", *mixed, *("".join(lines[at : at + 4]) for at in starts)]


def train(document, size=900, **options):
    """Gives a pipeline a vocabulary that `tokenizers` learns from the sample texts."""
    model = {"type": "BPE", "vocab": {}, "merges": []} | document.get("model", {})
    learner = tokenizers.Tokenizer.from_str(json.dumps(document | {"model": model, "added_tokens": []}))
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, show_progress=False, max_token_length=16, **options
    )
    learner.train_from_iterator(sample_texts(300, seed=1), trainer)
    return document | {"model": json.loads(learner.to_str())["model"]}


def added_token(content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content} | off | flags


def columns(encoding):
    names = ["ids", "type_ids", "tokens", "offsets", "word_ids", "special_tokens_mask", "attention_mask"]
    row = {name: getattr(encoding, name) for name in [*names, "n_sequences"]}
    return row | {"length": len(encoding), "overflowing": [columns(other) for other in encoding.overflowing]}


def streamed(step, ids):
    """What each step gives, up to and including a refusal."""
    pieces = []
    for token_id in ids:
        try:
            pieces.append(step(token_id))
        except Exception as error:
            assert str(error).startswith("Invalid prefix encountered")
            return [*pieces, Exception]
    return pieces


class Pair:
    """One tokenizer.json, in the reference and in our core."""

    def __init__(self, document):
        self.json = document if isinstance(document, str) else json.dumps(document)
        self.reference = tokenizers.Tokenizer.from_str(self.json)
        self.ours = parity.Tokenizer.from_str(self.json)

    @functools.cached_property
    def backend(self):
        # The reference only describes the pipeline here. The answers are the core's.
        return Backend(self.reference, "the test's tokenizer", self.ours)

    def assert_same_ids(self, texts, add_special_tokens=False):
        expected = self.reference.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        for text, ids, encoding in zip(
            texts, self.ours.encode_batch(texts, add_special_tokens), expected, strict=True
        ):
            assert ids == encoding.ids, ascii(text[:300])

    def assert_same_encodings(self, inputs, **options):
        expected = self.reference.encode_batch(inputs, **options)
        for item, ours, theirs in zip(
            inputs, self.backend.encode_batch(inputs, **options), expected, strict=True
        ):
            assert columns(ours) == columns(theirs), ascii(item)
            # The IDs above are the fast path's, and the tokens the plain path's: both are checked.
            assert ours.sequence_ids == theirs.sequence_ids, ascii(item)

    def assert_same_text(self, rows):
        for skip in (False, True):
            expected = self.reference.decode_batch(rows, skip)
            for ids, ours, theirs in zip(rows, self.ours.decode_batch(rows, skip), expected, strict=True):
                assert ours == theirs, ids

    def assert_same_stream(self, prompt, ids):
        for skip in (False, True):
            theirs = REAL_STREAM(prompt, skip)
            expected = streamed(functools.partial(theirs.step, self.reference), ids)
            assert streamed(self.ours.decode_stream(skip, prompt_ids=prompt).step, ids) == expected, (
                prompt,
                ids,
            )


REAL_STREAM = parity.tokenizer.streaming.DecodeStream.real or tokenizers.decoders.DecodeStream
