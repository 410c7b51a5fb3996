"""Sweeps over scalar values. `PARITY_FULL_SWEEP=1` takes every one; otherwise a sample of each block."""

import pytest
from tokenizers.pre_tokenizers import ByteLevel

from tests.tokenizer.families import bert, byte_level, charsmap, sequence
from tests.tokenizer.support import FULL, Pair, added_token

# Letters that Unicode 16 added, and some of 17's, which the reference takes for symbols.
RECENT = [0x1C89, 0xA7CB, 0x10D50, 0x16D40, 0x88F, 0xA7CE, 0x11DE0, 0x16EA0, 0x323B0]
SAMPLE = [*range(0x300), *range(0x300, 0x20000, 23), *range(0x20000, 0x110000, 4999), *RECENT]
SCALARS = [chr(code) for code in (range(0x110000) if FULL else SAMPLE) if not 0xD800 <= code < 0xE000]
BYTES = {
    "type": "BPE",
    "vocab": {letter: n for n, letter in enumerate(sorted(ByteLevel.alphabet()))},
    "merges": [],
}


def batches(context):
    texts = [
        "".join(context.replace("X", scalar) for scalar in SCALARS[at : at + 16])
        for at in range(0, len(SCALARS), 16)
    ]
    return (texts[at : at + 2000] for at in range(0, len(texts), 2000))


@pytest.mark.parametrize(
    "model", ["tinyllama", "tinyllama rebuilt", "mistral", "sentencepiece", "smollm3", "gpt2", "bert", "t5"]
)
def test_each_scalar_in_context(load, model):
    for texts in batches("X's aXb X1X123 'X\nX  X"):
        load(model).assert_same_ids(texts)


@pytest.mark.parametrize(
    "kind",
    ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "uncased", "cased", "Precompiled"],
)
def test_normalizers(kind):
    made = {"uncased": bert, "cased": lambda: bert(lowercase=False), "Precompiled": charsmap}
    normalizer = made[kind]() if kind in made else {"type": kind}
    pair = Pair({"model": BYTES, "normalizer": normalizer, "pre_tokenizer": byte_level(use_regex=False)})
    for texts in batches("X eX\u0301 eXe "):
        pair.assert_same_encodings(texts)


@pytest.mark.parametrize(
    "step",
    [
        {"type": "Digits", "individual_digits": False},
        {"type": "Punctuation"},
        {"type": "Whitespace"},
        {"type": "WhitespaceSplit"},
    ],
    ids=lambda step: step["type"],
)
def test_classes_of_pre_tokenizers(step):
    pair = Pair(
        {"model": BYTES, "pre_tokenizer": sequence("pretokenizers", step, byte_level(use_regex=False))}
    )
    for texts in batches("aX"):
        pair.assert_same_encodings(texts)


def test_classes_around_added_tokens():
    tokens = [added_token("<w>", single_word=True), added_token("<b>", lstrip=True, rstrip=True)]
    pair = Pair({"model": BYTES, "pre_tokenizer": byte_level(use_regex=False), "added_tokens": tokens})
    for texts in batches("X<w>. X<b>X."):
        pair.assert_same_ids(texts)
