"""`parity.Tokenizer` as an interface: loading, refusing, buffers, copies and processes."""

import copy
import gc
import itertools
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import parity
from parity.errors import InputError
from parity.tokenizer import Tokenizer, UnsupportedTokenizerError
from tests.tokenizer import families as f
from tests.tokenizer.support import Pair, added_token, sample_texts

MODEL = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
MARK_START = {"type": "Replace", "pattern": {"Regex": "^"}, "content": "a"}


def tiny(model=None, **parts):
    return json.dumps({"model": MODEL | (model or {}), **parts})


@pytest.fixture
def tokenizer(load):
    return load("family llama3").ours


@pytest.mark.parametrize(
    ("document", "named"),
    [
        (tiny({"dropout": 0.1}), "BPE dropout"),
        (tiny({"type": "WordLevel"}), "the model WordLevel"),
        (json.dumps({"model": {"vocab": [["a", -1.0], ["a", -2.0]]}}), 'lists "a" twice'),
        (tiny(normalizer=f.sequence("normalizers", {"type": "Novel"})), "the normalizer Novel"),
        (tiny(pre_tokenizer={"type": "UnicodeScripts"}), "the pre-tokenizer UnicodeScripts"),
        (tiny(post_processor={"type": "Novel"}), "the post-processor Novel"),
        (tiny(decoder={"type": "CTC"}), "the decoder CTC"),
        (tiny(post_processor=f.template("A A", "A B")), "repeats a text"),
        (tiny(normalizer={"type": "Prepend", "prepend": ""}), "a Prepend of nothing"),
        (tiny(normalizer=MARK_START, pre_tokenizer=f.byte_level()), "inserts at the start"),
        (
            tiny(
                normalizer={"type": "Lowercase"}, added_tokens=[added_token(c, normalized=True) for c in "xX"]
            ),
            "a second added token",
        ),
        (tiny(version="2.0"), "format version 2.0"),
        (tiny({"vocab": {"a": 0, "b": 0}}), "the ID 0 to two tokens"),
        (tiny({"vocab": {"a": 4_000_000_000}}), "a token ID of 2000000 or more"),
        (tiny(decoder=f.sequence("decoders", *[{"type": "Fuse"}] * 101)), "over 100 components"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_the_core_cannot_run_is_refused_by_name(document, named):
    with pytest.raises(UnsupportedTokenizerError, match=named):
        Tokenizer.from_str(document)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "cut short"),
        (tiny().encode()[:-9], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x00\xff\xfe", "not valid UTF-8"),
        (b"<html>", "line 1 column 1"),
        (b'{"vocab_size": 3}', "missing field `model`"),
        (b'{"decoder": ' + b"[" * 100_000, "recursion limit"),
        (tiny({"merges": [["a", "c"]]}).encode(), 'merge 1, of "a" and "c"'),
        (tiny({"merges": ["a b c"]}).encode(), "a merge needs two tokens"),
        (tiny(pre_tokenizer=f.split("(")).encode(), "the pre-tokenizer Split is not valid"),
        (tiny(post_processor=f.template("A B", "A B")).encode(), "names a second"),
        (tiny(post_processor=f.template("what A", "A B")).encode(), 'the IDs of "what"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_its_problem(tmp_path, content, problem):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(content)
    with pytest.raises(InputError) as caught:
        Tokenizer.from_file(path)
    assert str(path) in str(caught.value)
    assert problem in str(caught.value)
    assert not isinstance(caught.value, UnsupportedTokenizerError)


def test_a_missing_file_or_a_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        Tokenizer.from_file(tmp_path / "none.json")
    with pytest.raises(InputError, match="cannot be read"):
        Tokenizer.from_file(tmp_path)
    (tmp_path / "vocab.txt").write_text("a\n")
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        Tokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_loads_a_file_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "tokenizer.json").write_text(tiny(), encoding)
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("aab") == [0, 2]


def test_bad_arguments(tokenizer):
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        tokenizer.encode(b"a")
    with pytest.raises(TypeError, match="not one str"):
        tokenizer.encode_batch("abc")
    with pytest.raises(TypeError, match="not NoneType"):
        tokenizer.encode_batch_flat(["a", None])
    for text in ("\ud800", "\ud83d\ude00", "😀\udfff", "a " * 100_000 + "\ud800"):
        with pytest.raises(InputError, match="Text 1 holds a lone surrogate"):
            tokenizer.encode_batch(["fine", text, "\udc00"])
    for ids, error in (
        ([-1], OverflowError),
        ([2**64], OverflowError),
        ([1.5], TypeError),
        ("ab", TypeError),
    ):
        with pytest.raises(error):
            tokenizer.decode(ids)


def test_work_is_bounded_by_the_size_of_the_job():
    doubling = [f.replace("a", "aa")] * 60
    with pytest.raises(InputError, match="64 times as long"):
        Tokenizer.from_str(tiny(normalizer=f.sequence("normalizers", *doubling))).encode("a")
    with pytest.raises(InputError, match="64 times as long"):
        Tokenizer.from_str(tiny(decoder=f.sequence("decoders", *doubling))).decode([0])
    padding = {
        "strategy": {"Fixed": 2**60},
        "direction": "Left",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "",
    }
    with pytest.raises(InputError, match="Padding is over the limit"):
        Tokenizer.from_str(tiny(padding=padding)).encode("a")
    with pytest.raises(InputError, match="regex fails on this text"):
        Tokenizer.from_str(tiny(pre_tokenizer=f.split("(a|aa)+$"))).encode("a" * 80 + "b")
    blanks = Tokenizer.from_str(tiny(added_tokens=[added_token(" ", lstrip=True, rstrip=True)]))
    assert blanks.encode(" " * 1_000_000) == [3]


def test_an_unknown_character_with_no_token_for_it():
    with pytest.raises(InputError, match="needs the unk_token"):
        Tokenizer.from_str(tiny({"unk_token": "<unk>"})).encode("c")


def test_a_replacement_that_inserts_at_the_start():
    normalizer = f.sequence("normalizers", MARK_START, f.replace(" ", "b"))
    pair = Pair(tiny(normalizer=normalizer, pre_tokenizer=f.metaspace("first"), added_tokens=f.SPECIAL))
    pair.assert_same_encodings(["b", " a", "a\nb<s>b", ""])


def test_a_merge_that_is_listed_twice_takes_its_later_rank():
    vocab = {"a": 0, "b": 1, "ab": 2, "ba": 3}
    pair = Pair(tiny({"vocab": vocab, "merges": ["#version: 0.2", "a b", "b a", "a b"]}))
    pair.assert_same_ids(["aba"])
    assert pair.ours.encode("aba") == [0, 3]


@pytest.mark.parametrize("count", [0, 3, 30_000])
def test_flat_buffers_are_wrapped_without_a_copy(tokenizer, count):
    texts = (sample_texts(50) * 600)[:count]
    views = tokenizer.encode_batch_flat(iter(texts), add_special_tokens=True)
    ids, offsets = map(np.asarray, views)
    assert (ids.dtype, offsets.dtype, ids.flags.owndata, ids.flags.writeable) == (
        "uint32",
        "int64",
        False,
        False,
    )
    del views
    rows = [ids[start:end] for start, end in itertools.pairwise(offsets)]
    assert [row.tolist() for row in rows] == tokenizer.encode_batch(texts, True)
    assert tokenizer.decode_batch(rows[:60], skip_special_tokens=False) == [
        tokenizer.decode(row.tolist()) for row in rows[:60]
    ]


def test_rows_are_ordinary_lists_of_their_own(tokenizer):
    first, second = tokenizer.encode_batch(["a b", "a b"])
    kept = [[]]
    first.append(kept.pop())
    first[-1].append(first[-1])
    gc.collect()
    assert type(first) is list
    assert first[:-1] == second
    assert first[-1][0] is first[-1]


def test_the_class_itself_is_no_loader():
    with pytest.raises(TypeError, match="from_file"):
        parity.Tokenizer("tokenizer.json")


@pytest.mark.parametrize("family", ["llama2", "llama3", "roberta"])
def test_pickle_and_copies(load, family):
    tokenizer, texts = load(f"family {family}").ours, sample_texts(200)
    rows = tokenizer.encode_batch(texts, True)
    for twin in (pickle.loads(pickle.dumps(tokenizer)), copy.copy(tokenizer), copy.deepcopy(tokenizer)):
        assert type(twin) is parity.Tokenizer
        assert twin.encode_batch(texts, True) == rows
        assert twin.decode_batch(rows, True) == tokenizer.decode_batch(rows, True)


def test_more_threads_than_there_are_workers(tokenizer):
    texts = sample_texts(3000)
    expected = tokenizer.encode_batch(texts)
    with ThreadPoolExecutor(80) as pool:
        assert all(pool.map(lambda _: tokenizer.encode_batch(texts) == expected, range(80)))


def test_threads_start_again_after_a_fork_and_nothing_heavy_is_imported(load, tmp_path):
    (tmp_path / "tokenizer.json").write_text(load("family llama3").json)
    script = """
import os, sys, parity
tokenizer = parity.Tokenizer.from_pretrained(sys.argv[1])
texts = ["some words, 123"] * 50_000
expected = tokenizer.encode_batch(texts)
if (child := os.fork()) == 0:
    os._exit(tokenizer.encode_batch(texts) != expected)
assert os.waitpid(child, 0)[1] == 0
assert not {"tokenizers", "transformers", "torch", "numpy"} & set(sys.modules)
"""
    environment = os.environ | {"RAYON_NUM_THREADS": "5", "TOKENIZERS_PARALLELISM": "true"}
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=60, env=environment)
