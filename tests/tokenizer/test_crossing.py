"""How strings and lists cross into Rust and back. The release workflow runs this on each Python."""

import gc
import sys

import pytest

from parity.tokenizer.errors import TextError

# Python stores these in units of one, two and four bytes.
TEXTS = ["", "a", "plain words", "caf\xe9", "\u6f6e\u6c50 tides", "\U0001f30a wave", "caf\xe9 \u6f6e " * 3000]


class Subclass(str):
    """It crosses by the stable ABI alone, as every string does on a Python whose layout is not known."""


@pytest.fixture
def pair(load):
    return load("family llama3")


@pytest.mark.parametrize("kind", [str, Subclass])
def test_every_width_of_string_there_and_back(pair, kind):
    expected = [pair.reference.encode(text, add_special_tokens=False).ids for text in TEXTS]
    # These are new objects, of which Python keeps no UTF-8 yet.
    texts = [kind(text.encode().decode()) for text in TEXTS]
    assert [pair.ours.encode(text) for text in texts] == pair.ours.encode_batch(texts) == expected
    assert pair.ours.decode_batch(expected) == pair.ours.decode_batch(map(tuple, expected)) == TEXTS


@pytest.mark.parametrize("kind", [str, Subclass])
def test_a_lone_surrogate_is_refused_with_its_place(pair, kind):
    with pytest.raises(TextError, match=r"\b2\b"):
        pair.ours.encode_batch(["a", "b", kind("c\ud83c")])


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="not applicable: this Python's layout is not known")
def test_encoding_leaves_no_copy_on_a_string(pair):
    text = "\u6f6e" * len(TEXTS[-1])
    size = sys.getsizeof(text)
    pair.ours.encode(text)
    assert sys.getsizeof(text) == size


@pytest.mark.parametrize("pick", [min, max], ids=["an int that Python shares", "one of our own"])
def test_our_lists_count_their_references_as_pythons_do(pair, pick):
    text = " ".join(pair.ours.decode([each]) for each in range(300, 320)) + " \U0001f30a"
    ids = pair.ours.encode(text)
    one = pick(ids)
    assert min(ids) <= 256 < max(ids)

    def gained(make):
        gc.collect()
        before = sys.getrefcount(one)
        rows = make()
        held = sys.getrefcount(one)
        del rows
        return held - before, sys.getrefcount(one) - before

    assert gained(lambda: pair.ours.encode_batch([text] * 3)) == gained(lambda: [ids[:], ids[:], ids[:]])


def test_a_result_that_is_kept_is_not_overwritten_by_the_next(pair):
    """A large result's memory is used again once it is dropped, and a longer result outgrows it."""
    texts = [["tide " * 200_000], ["🌊" * 600_000], ["reef, " * 150_000]]
    expected = [pair.ours.encode_batch(each)[0] for each in texts]
    kept = []
    for number in (0, 1, 2, 1, 0, 2):
        pair.ours.encode_batch_flat(texts[number])
        kept.append((number, pair.ours.encode_batch_flat(texts[number - 1])[0]))
    assert all(ids.tolist() == expected[number - 1] for number, ids in kept)
