"""The fast BPE against a slow, obvious one, on vocabularies that no trainer would make.

Merges come in any order here, so every shortcut must either hold or be turned off at load.
"""

import itertools
import json
import random

import pytest
import tokenizers

import parity
from parity.models.spelling import BYTE_SYMBOLS
from tests.tokenizer import families as f
from tests.tokenizer.support import FULL

ROUNDS = range(3000 if FULL else 150)


def slow_bpe(symbols, merges):
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    while offers := [
        (ranks[pair], at) for at, pair in enumerate(itertools.pairwise(symbols)) if pair in ranks
    ]:
        _, at = min(offers)
        symbols = [*symbols[:at], symbols[at] + symbols[at + 1], *symbols[at + 2 :]]
    return symbols


def random_merges(rng, words):
    """Merges that do occur in these words, in the order they were made, or roughly, or in none."""
    merges = []
    for _ in range(rng.randrange(5, 60)):
        if len(word := slow_bpe(rng.choice(words), merges)) > 1:
            merges.append(rng.choice(list(itertools.pairwise(word))))
    disorder = rng.choice([0, 5, 1000])
    return [
        merge for _, merge in sorted((at + rng.random() * disorder, merge) for at, merge in enumerate(merges))
    ]


def check(alphabet, merges, texts, spell, **pipeline):
    tokens = list(dict.fromkeys([*alphabet, *map("".join, merges)]))
    model = {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges, "byte_fallback": True}
    tokenizer = parity.Tokenizer.from_str(json.dumps({"model": model, **pipeline}))
    for text, ids in zip(texts, tokenizer.encode_batch(texts), strict=True):
        assert [tokens[n] for n in ids] == slow_bpe(spell(text), merges), (text, merges)


def random_texts(rng, letters):
    letters = rng.sample(letters, rng.randrange(1, 6))
    return ["".join(rng.choices(letters, k=length)) for length in [*range(1, 13), *range(1, 13), 150]]


def spell_bytes(text):
    return [BYTE_SYMBOLS[byte] for byte in text.encode()]


@pytest.mark.slow
def test_byte_level_characters_that_start_out_whole():
    for seed in ROUNDS:
        rng = random.Random(seed)
        texts = random_texts(rng, "a é©中丸举。😀")
        merges = random_merges(rng, [spell_bytes(text) for text in texts[:6]])
        check(BYTE_SYMBOLS.values(), merges, texts, spell_bytes, pre_tokenizer=f.byte_level(use_regex=False))


@pytest.mark.parametrize("fallback_merges", [False, True])
def test_cuts_where_no_merge_joins(fallback_merges):
    known = "ab▁é中😀"

    def spell(text):
        marked = "▁" + text.replace(" ", "▁")
        return [
            token for c in marked for token in ([c] if c in known else [f.BYTE_TOKENS[b] for b in c.encode()])
        ]

    for seed in ROUNDS:
        rng = random.Random(seed)
        texts = random_texts(rng, known + "  \nü")
        merges = random_merges(rng, [spell(text) for text in texts[:12]])
        merges = [merge for merge in merges if fallback_merges or "<" not in "".join(merge)]
        check([*known, *f.BYTE_TOKENS], merges, texts, spell, normalizer=f.LEGACY)


def test_tokens_longer_than_a_window():
    merges = [("a" * 2**power,) * 2 for power in range(11)] + [("a", "b")]
    check("ab", merges, ["a" * 2100 + "b" + "a" * 37], list)


def test_one_letter_at_the_end_that_changes_the_whole_word():
    letters = [chr(0x4E00 + n) for n in range(1200)]
    merges = list(itertools.pairwise(letters))[::-1]
    check(letters, merges, ["".join(letters), "".join(letters[:-1]), "".join(letters[:300])], list)


def check_huge(alphabet, merges, texts, **pipeline):
    """The slow twin would take hours on words that are merged in blocks, so `tokenizers` judges them."""
    tokens = list(dict.fromkeys([*alphabet, *map("".join, merges)]))
    vocab = {token: n for n, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": True}
    document = json.dumps({"model": model, **pipeline})
    theirs = tokenizers.Tokenizer.from_str(document).encode_batch_fast(texts)
    assert parity.Tokenizer.from_str(document).encode_batch(texts) == [each.ids for each in theirs], merges


def test_huge_words_are_merged_in_blocks():
    for seed in range(len(ROUNDS) // 10):
        rng = random.Random(seed)
        letters = rng.sample("aé©中丸举。😀", rng.randrange(1, 5))
        short = ["".join(rng.choices(letters, k=12)) for _ in range(6)]
        merges = random_merges(rng, list(map(spell_bytes, short)))
        texts = ["a", "".join(rng.choices(letters, k=rng.randrange(66_000, 90_000))), "é"]
        check_huge(BYTE_SYMBOLS.values(), merges, texts, pre_tokenizer=f.byte_level(use_regex=False))


@pytest.mark.parametrize("ring", [7, 1200, 1201])
def test_a_block_that_changes_tokens_far_before_it(ring):
    letters = [chr(0x4E00 + n) for n in range(ring)]
    merges = list(itertools.pairwise([*letters, letters[0]]))[::-1]
    word = "".join(letters) * (50_000 // ring)
    check_huge([*letters, *f.BYTE_TOKENS], merges, [word, word[1:], word[2:]])


def test_huge_words_of_huge_tokens():
    merges = [("a" * 2**power,) * 2 for power in range(13)]
    check_huge(["a", *f.BYTE_TOKENS], merges, ["a" * 150_001])
