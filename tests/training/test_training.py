"""What is learned, against a naive trainer, and the interface around it."""

import copy
import hashlib
import json
import multiprocessing
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
import unicodedata
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parity import BPETokenizer

PATTERN = re.compile(r" ?[а-яА-ЯёЁa-zA-Z]+-[а-яА-ЯёЁa-zA-Z]+| ?\w+| ?[^\s\w]+|\s+(?!\S)|\s+")
FRAGMENTS = [*"aab  --\n\t_1!яЁéк中²क\x1c\x85\u00a0\u0301\u093f\u200d🦜", "aaaa", "ab-", "    "]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=120).map("".join)


def naive_train(text, vocab_size, tie=lambda pair: pair):
    words = [list(word.encode()) for word in PATTERN.findall(text)]
    merges = []
    for new_id in range(256, vocab_size):
        counts = Counter(pair for word in words for pair in pairwise(word))
        if not counts:
            break
        merges.append(min(counts, key=lambda pair: (-counts[pair], tie(pair))))
        for word in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == merges[-1]:
                    word[at : at + 2] = [new_id]
    return merges, [token for word in words for token in word]


def random_words(count):
    rng = random.Random(1)
    return " ".join(rng.randbytes(rng.randrange(1, 6)).hex() for _ in range(count))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(texts, st.sampled_from([256, 257, 270, 1000]))
def test_merges_and_ids_are_those_of_a_naive_trainer(text, vocab_size):
    tokenizer = BPETokenizer()
    ids = tokenizer.train(text, vocab_size)
    assert (tokenizer.merges, ids) == naive_train(text, vocab_size)
    assert tokenizer.encode(text, use_parallel=False) == ids
    assert tokenizer.decode(ids, strict=True) == text


def test_the_comparison_notices_another_rule_for_ties(corpus):
    tokenizer = BPETokenizer()
    tokenizer.train(corpus, 300)
    assert tokenizer.merges == naive_train(corpus, 300)[0]
    assert tokenizer.merges != naive_train(corpus, 300, tie=lambda pair: pair[::-1])[0]


def exported_pattern(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    steps = json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"]["pretokenizers"]
    return steps[0]["pattern"]["Regex"]


def test_the_default_split_never_changes(tmp_path):
    pattern = exported_pattern(BPETokenizer(), tmp_path)
    assert not re.search(r"\\[^x]", pattern)
    assert hashlib.sha256(pattern.encode()).hexdigest()[:16] == "c8874dfb5351a2f4"


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="the classes are Python 3.11's")
def test_the_frozen_classes_are_pythons_on_every_character(tmp_path):
    pattern = exported_pattern(BPETokenizer(), tmp_path)
    in_python = re.sub(r"\\x\{(\w+)\}", lambda found: f"\\U{found[1]:0>8}", pattern)
    _, word, _, _, blank = in_python.split("|")
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    assert re.findall(word.removeprefix(" ?"), everything) == re.findall(r"\w+", everything)
    assert re.findall(blank, everything) == re.findall(r"\s+", everything)


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ("default", ["well-known", " it", "'", "s", " 12345", "!", "\n"]),
        ("gpt2", ["well", "-", "known", " it", "'s", " 12345", "!", "\n"]),
        ("llama3", ["well", "-known", " it", "'s", " ", "123", "45", "!\n"]),
    ],
)
def test_it_stops_when_each_word_of_the_split_is_one_token(split, words):
    tokenizer = BPETokenizer(split=split)
    ids = tokenizer.train("".join(words), 10**12)
    assert [tokenizer.decode([token_id]) for token_id in ids] == words
    assert len(tokenizer) == tokenizer.vocab_size == 256 + tokenizer.merges_len < 300


def test_threads_change_nothing(tmp_path):
    text, tokenizer = random_words(100_000), BPETokenizer()
    ids = tokenizer.train(text, 3000)
    assert tokenizer.encode(text, use_parallel=False) == ids
    script = "import sys, parity; t = parity.BPETokenizer(); t.train(input(), 3000); print(t.merges)"
    for threads in "15":
        environment = os.environ | {"RAYON_NUM_THREADS": threads, "TOKENIZERS_PARALLELISM": "true"}
        printed = subprocess.check_output(
            [sys.executable, "-c", script], input=text, text=True, env=environment
        )
        assert printed == f"{tokenizer.merges}\n"


def test_untrained_it_gives_bytes_and_training_starts_afresh():
    tokenizer = BPETokenizer()
    assert tokenizer.encode("aя") == tokenizer.encode("aя", use_parallel=False) == list("aя".encode())
    assert tokenizer.train("abab", 257, 4) == tokenizer.train("abab", 257, n_workers=4) == [256, 256]
    assert repr(tokenizer) == "BPETokenizer(vocab_size=257, merges=1)"
    assert tokenizer.train("xyab", 257) == [120, 121, 256]
    assert (tokenizer.train("", 300), len(tokenizer)) == ([], 256)


@pytest.mark.parametrize("vocab_size", [255, 0, -1])
def test_a_vocabulary_must_hold_the_bytes(vocab_size):
    with pytest.raises(ValueError, match="at least 256"):
        BPETokenizer().train("abc", vocab_size)


def test_unknown_ids_are_skipped_unless_strict(trained):
    for unknown in (len(trained), -100, 2**70):
        assert trained.decode(iter([104, unknown, 105])) == "hi"
        assert trained.decode_bytes([unknown, 255]) == b"\xff"
        for decode in (trained.decode, trained.decode_bytes):
            with pytest.raises(ValueError, match="position 1"):
                decode([104, unknown], strict=True)
    assert trained.decode(np.array([104, -100, 255])) == "h\ufffd"
    with pytest.raises(ValueError, match="0xff"):
        trained.decode([255], strict=True)


def test_special_tokens_come_last_and_part_the_text():
    tokenizer = BPETokenizer(special_tokens=["<end>", "<end>!"])
    ids = tokenizer.train("a<end>b<end>!a<end>b cd", 260)
    assert tokenizer.merges == [(32, 99), (256, 100)]
    assert ids == [97, 258, 98, 259, 97, 258, 98, 257]
    tokenizer.add_special_tokens(["<end>", "<｜pad｜>"])
    assert tokenizer.special_tokens == {"<end>": 258, "<end>!": 259, "<｜pad｜>": 260}
    assert tokenizer.decode([260, 257]) == "<｜pad｜> cd"
    with pytest.raises(ValueError, match="token 257 already"):
        tokenizer.add_special_tokens([" cd"])
    with pytest.raises(ValueError, match="at least 259"):
        tokenizer.train("abc", 258)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"split": "gpt5"}, ValueError, "Use default, gpt2 or llama3"),
        ({"special_tokens": [""]}, ValueError, "2 to 256 bytes"),
        ({"special_tokens": ["a"]}, ValueError, "token 97 already"),
        ({"special_tokens": ["<s>", "<s>"]}, ValueError, "token 256 already"),
        ({"special_tokens": ["<début>"]}, ValueError, "garble"),
        ({"special_tokens": "<s>"}, TypeError, "Give a list"),
    ],
)
def test_unusable_settings_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        BPETokenizer(**options)


def test_an_iterator_gives_separate_texts_or_batches():
    tokenizer = BPETokenizer()
    tokenizer.train_from_iterator(iter(["a", ["b", "xy"], ("", "a"), "b"]), 300)
    assert tokenizer.merges == [(120, 121)]
    with pytest.raises(TypeError, match=r"Item 1 .* NoneType"):
        tokenizer.train_from_iterator(["a", None], 300)
    with pytest.raises(TypeError, match=r"use train\(\)"):
        tokenizer.train_from_iterator("abc", 300)
    with pytest.raises(TypeError, match="Pass the column"):
        tokenizer.train_from_iterator({"text": ["a"]}, 300)
    with pytest.raises(ValueError, match="Text 40000 holds a lone surrogate"):
        tokenizer.train_from_iterator(["ok"] * 40_000 + ["\ud800"], 300)
    assert tokenizer.merges == [(120, 121)]


def test_an_iterator_is_not_held_in_memory():
    tracemalloc.start()
    try:
        BPETokenizer().train_from_iterator((f"{n} " + "word " * 20_000 for n in range(400)), 300)
        assert tracemalloc.get_traced_memory()[1] < 12_000_000
    finally:
        tracemalloc.stop()


def test_progress_rises_to_one_for_a_function_or_a_bar():
    class Bar(list):
        def progress(self, share, message):
            self.append((share, message))

    bar, calls = Bar(), []
    BPETokenizer().train("hello world " * 1_500_000, 260, bar)
    BPETokenizer().train("hello", 999, progress_bar=lambda *call: calls.append(call))
    assert bar == sorted(bar)
    assert (bar[0][1], bar[-1], calls[-1][0]) == ("Counting words", (1.0, "BPE merge 4/4"), 1.0)


def test_the_packages_arguments_are_taken_where_it_has_them():
    tokenizer, said = BPETokenizer(), []
    assert tokenizer.train("abab", 257, 4) == tokenizer.train("abab", 257, n_workers=4) == [256, 256]
    assert tokenizer.encode("ab", lambda *call: said.append(call), said.append, False) == [256]
    assert said == ["Encoding on one thread", (1.0, "Encoded")]


@pytest.mark.parametrize("way", ["train_from_iterator", "train_from_files"])
def test_each_way_reports_progress_and_can_be_stopped(trained, tmp_path, way):
    def stop(share, message):
        if share >= 0.5:
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("hello world")
    train, before, shares = partial(getattr(trained, way), [str(tmp_path / "a.txt")], 300), trained.merges, []
    with pytest.raises(KeyboardInterrupt):
        train(progress_bar=stop)
    assert trained.merges == before
    train(progress_bar=lambda share, message: shares.append(share))
    assert shares == sorted(shares) and shares[-1] == 1 and trained.merges != before


def test_other_threads_run_and_ctrl_c_stops_it(trained):
    """The signal comes from a thread that needs the GIL, and that nothing else gives it to."""
    before, started, shares = trained.merges, threading.Event(), []

    def report(share, message):
        shares.append(share)
        started.set()

    def interrupt():
        started.wait()
        signal.raise_signal(signal.SIGINT)

    text, thread = random_words(600_000), threading.Thread(target=interrupt)
    handler, interval = signal.signal(signal.SIGINT, signal.default_int_handler), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        with pytest.raises(KeyboardInterrupt):
            trained.train(text, 500_000, report)
    finally:
        sys.setswitchinterval(interval)
        thread.join()
        signal.signal(signal.SIGINT, handler)
    assert shares[-1] < 1
    assert trained.merges == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_travels_to_other_processes(trained, corpus, method):
    text = corpus * 30
    expected = trained.encode(text)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(trained.encode, text).result(60) == expected


def test_copies_are_equal_and_independent(trained, corpus):
    ids = trained.encode(corpus + "<pad>")
    copies = [copy.copy(trained), copy.deepcopy(trained)]
    copies += [pickle.loads(pickle.dumps(trained, protocol)) for protocol in range(6)]
    trained.train("other", 300)
    assert [twin.encode(corpus + "<pad>") for twin in copies] == [ids] * 8
