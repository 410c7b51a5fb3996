"""Real vocabularies, and each family's pipeline, against `tokenizers` on the same JSON."""

import copy
import json
import pickle
import random
import struct

import pytest
import tokenizers

import parity
from parity.tokenizer.backend import Backend
from tests.tokenizer.families import FAMILIES
from tests.tokenizer.support import FULL, Pair, prose, random_text, sample_texts

REAL = [
    "tinyllama",
    "tinyllama rebuilt",
    "mistral",
    "sentencepiece",
    "smollm3",
    "gpt2",
    "roberta-base",
    "smollm2-135m",
    "bert",
    "t5",
    *(["bert-cased", "t5 rebuilt", "multilingual whole"] if FULL else []),
]
EVERY = [*REAL, *(f"family {name}" for name in FAMILIES)]
SCALE = 20 if FULL else 1


@pytest.mark.parametrize(
    ("model", "vectors"), [("tinyllama", "llama-spm"), ("smollm3", "llama-bpe"), ("gpt2", "gpt-2")]
)
def test_public_vectors(load, shared_file, model, vectors):
    texts = shared_file(f"vectors/ggml-vocab-{vectors}.gguf.inp").read_bytes().decode()
    lines = shared_file(f"vectors/ggml-vocab-{vectors}.gguf.out").read_text().splitlines()
    expected = [[int(word) for word in line.split()] for line in lines]
    assert len(expected) > 40
    assert [load(model).ours.encode(text) for text in texts.split("\n__ggml_vocab_test__\n")[:-1]] == expected


@pytest.mark.parametrize("model", EVERY)
def test_ids_offsets_and_words(load, model):
    pair = load(model)
    pair.assert_same_ids(sample_texts(1500 * SCALE), add_special_tokens=True)
    texts = sample_texts(150 * SCALE, seed=2)
    pair.assert_same_encodings([*texts, *zip(texts[:30], texts[30:60], strict=True)])


@pytest.mark.parametrize("model", REAL)
def test_every_vocabulary_entry(load, model):
    pair = load(model)
    rows = [[token_id] for token_id in range(pair.reference.get_vocab_size() + 2)]
    pair.assert_same_text(rows)
    texts = pair.ours.decode_batch(rows)
    pair.assert_same_ids(texts)
    # Side by side, entries of one script meet the neighbours that could take their edges.
    foreign = [text for text in texts if not text.isascii()]
    rng = random.Random(0)
    pair.assert_same_ids(["".join(rng.choices(foreign, k=8)) for _ in range(3000 * SCALE)])


@pytest.mark.parametrize("model", EVERY)
def test_decoding_random_ids(load, model):
    pair, rng = load(model), random.Random(0)
    size = pair.reference.get_vocab_size()
    cut_characters = pair.ours.encode("\n 🦜\ufffd𝒳ꙮ</s><|im_end|>  a")
    pools = [range(size), range(min(size, 1100)), cut_characters, [size, size + 9, 2**32 - 1]]

    def draw():
        weights = [rng.random(), rng.random(), rng.random(), 0.05]
        return [rng.choice(pool) for pool in rng.choices(pools, weights, k=rng.randrange(12))]

    pair.assert_same_text([draw() for _ in range(2000 * SCALE)] + pair.ours.encode_batch(sample_texts(100)))
    for _ in range(500 * SCALE):
        pair.assert_same_stream(rng.choice([[], draw()]), draw())


@pytest.mark.parametrize("model", EVERY)
def test_a_long_text_is_cut_only_where_that_changes_nothing(load, model):
    rng = random.Random(0)
    latin = prose()[:90_000].encode("ascii", "ignore").decode() + "é"
    texts = [random_text(rng, 60_000 * SCALE), latin, "a</s> <mask>b <|im_end|> 字" * 4000]
    load(model).assert_same_ids(texts, add_special_tokens=True)


@pytest.mark.parametrize(
    "model", ["tinyllama", "sentencepiece", "smollm3", "gpt2", "bert", "t5", "family deepseek"]
)
def test_long_words(load, model):
    rng = random.Random(0)
    alphabets = [
        "a",
        " ",
        "=",
        "\n",
        "7",
        "ab",
        "-=",
        " \n",
        "字",
        "的一是不了",
        "abcdefghijklmnopqrstuvwxyz",
    ]
    lengths = [15, 16, 63, 64, 65, 100, 101, 127, 128, 257, 1025, 5000 * SCALE]
    load(model).assert_same_ids(
        ["".join(rng.choices(letters, k=n)) for letters in alphabets for n in lengths]
    )


@pytest.mark.parametrize("model", ["sentencepiece", "smollm3"])
def test_results_do_not_depend_on_cache_threads_or_batch_size(load, model, monkeypatch):
    rng = random.Random(0)
    # More distinct words than the cache holds, so that it grows and is emptied on the way.
    words = [
        f" {rng.randbytes(4).hex().translate(str.maketrans('0123456789', 'ghilnorstu'))}"
        for _ in range(300_000)
    ]
    texts = sample_texts(500) + ["".join(words[at : at + 30]) for at in range(0, len(words), 30)]
    tokenizer = parity.Tokenizer.from_str(load(model).json)
    one_by_one = [tokenizer.encode(text) for text in texts]
    assert tokenizer.encode_batch(texts) == one_by_one
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    assert tokenizer.encode_batch(texts[::-1])[::-1] == one_by_one
    assert [
        row.ids for row in load(model).reference.encode_batch(texts[::20], add_special_tokens=False)
    ] == one_by_one[::20]


@pytest.mark.parametrize("model", ["bert", "t5"])
def test_a_pickled_tokenizer_gives_the_same_ids(load, model):
    texts = sample_texts(200) + [letter * count for letter in "0.-a" for count in range(40)]
    ours = load(model).ours
    assert pickle.loads(pickle.dumps(ours)).encode_batch(texts) == ours.encode_batch(texts)


def test_ties_between_scores_go_as_in_the_reference_whether_it_is_running_or_read_from_a_file():
    """The reference's JSON parser can miss a score's last bit, which decides between `a aa` and `aa a`."""
    rng, texts = random.Random(0), ["a" * count for count in range(1, 40)]
    for _ in range(60):
        scores = [-struct.unpack("f", struct.pack("f", rng.uniform(8, 13)))[0] for _ in range(4)]
        vocab = list(zip(["<unk>", "a", "aa", "aaaaa"], scores, strict=True))
        running = tokenizers.Tokenizer(tokenizers.models.Unigram(vocab, 0))
        both = Backend(running, "the test's tokenizer"), running
        for pair in (both, map(copy.deepcopy, both)):
            ours, theirs = ([row.ids for row in each.encode_batch(texts)] for each in pair)
            assert ours == theirs
        Pair(running.to_str()).assert_same_ids(texts)


def test_the_comparison_notices_one_lost_merge(load):
    document = json.loads(load("family llama2").json)
    pair = Pair(document)
    del document["model"]["merges"][5]
    pair.ours = parity.Tokenizer.from_str(json.dumps(document))
    for compare in (pair.assert_same_ids, pair.assert_same_encodings):
        with pytest.raises(AssertionError):
            compare(sample_texts(200))
