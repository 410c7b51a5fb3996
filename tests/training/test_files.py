"""`.bpe` files and legacy pickles."""

import pickle
import random
import struct
import zlib
from collections import OrderedDict
from pathlib import Path

import pytest

from parity import BPETokenizer
from parity.errors import InputError

SAMPLE = Path(__file__).with_name("format-1.bpe")
BYTES = {byte: bytes([byte]) for byte in range(256)}
LEGACY = {
    "merges": {(256, 99): 257, (97, 98): 256},
    "vocab": BYTES | {256: b"ab", 257: b"abc"},
    "version": 10,
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "model").write_bytes(content)
        return BPETokenizer.load(tmp_path / "model")

    return load


def framed(body, version=1):
    content = b"PBPE" + struct.pack("<II", version, len(body)) + body
    return content + struct.pack("<I", zlib.crc32(content))


def varint(number):
    return bytes([number]) if number < 251 else b"\xfb" + struct.pack("<H", number)


def body_of(merges):
    return b"\x07default\x00" + varint(len(merges)) + b"".join(varint(a) + varint(b) for a, b in merges)


def test_the_released_format_is_still_read_and_written(tmp_path):
    tokenizer = BPETokenizer.load(SAMPLE)
    assert (tokenizer.split, tokenizer.special_tokens) == ("default", {"<|endoftext|>": 279})
    assert tokenizer.encode("the well-known кто-то<|endoftext|>") == [
        265,
        268,
        277,
        111,
        119,
        110,
        260,
        186,
        266,
        279,
    ]
    tokenizer.save(tmp_path / "again.bpe")
    assert (tmp_path / "again.bpe").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("split", ["default", "gpt2", "llama3"])
def test_a_saved_tokenizer_comes_back(corpus, tmp_path, split):
    tokenizer = BPETokenizer(split=split, special_tokens=["</s>"])
    ids = tokenizer.train(corpus + "</s>", 400)
    tokenizer.save(str(tmp_path / "new" / "model.bpe"))
    assert BPETokenizer.load(str(tmp_path / "new" / "model.bpe")).encode(corpus + "</s>") == ids
    assert (tmp_path / "new" / "model.bpe").stat().st_size < 40 + 6 * tokenizer.merges_len


def test_the_layout_is_as_documented(load):
    assert load(framed(body_of([(97, 98), (256, 99)]))).encode("abc") == [257]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (framed(body_of([(97, 98)]))[:-1], "cut short"),
        (framed(body_of([(97, 98)])).replace(b"ab", b"ac"), "checksum"),
        (framed(body_of([])) + b"\n", "other bytes follow"),
        (framed(body_of([]), version=2), "format 2.*Upgrade"),
        (b"BPE1\n\0\0\0" + bytes(99), "rust-bpe-tokenizer"),
        (b'{"model": {}}', "no .bpe tokenizer"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (framed(b"\x07default\x00\xfd" + struct.pack("<Q", 1 << 40)), "its body"),
        (framed(b"\xfd" + struct.pack("<Q", 1 << 62)), "its body"),
        (framed(body_of([(97, 256)])), "token 256 is made from 256"),
        (framed(body_of([(97, 98), (97, 98)])), "256 and 257 have the same bytes"),
        (framed(body_of([(97, 97)] + [(n, n) for n in range(256, 320)])), "limit of 64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(load, content, message):
    with pytest.raises(InputError, match=f"model.*{message}"):
        load(content)


def test_a_missing_file_is_a_value_error(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.bpe does not exist"):
        BPETokenizer.load(tmp_path / "absent.bpe")


@pytest.mark.parametrize("protocol", range(6))
def test_a_legacy_pickle_is_migrated(load, protocol):
    tokenizer = load(pickle.dumps(LEGACY | {"notes": [None, 1.5, True, ("a", "b", "c", "d")]}, protocol))
    assert (tokenizer.encode("abc ab"), len(tokenizer)) == ([257, 32, 256], 258)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_never_loads_a_class_or_function(load, tmp_path, protocol):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match=r"io\.open.*never loaded"):
        load(pickle.dumps(LEGACY | {"extra": Touches()}, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 9}, "`version` is not 10"),
        ({"merges": [(97, 98)]}, "lacks the dicts"),
        ({"merges": OrderedDict(LEGACY["merges"])}, "OrderedDict"),
        ({"merges": {(97, 98): 256, (256, 99): 258}}, "no merge makes token 257"),
        ({"merges": {(97, -1): 256}}, "no merge makes token 256"),
        ({"merges": {(97, 98): 256}}, "`vocab` has 258 tokens"),
        ({"vocab": BYTES | {256: b"ab", 257: b"abd"}}, "disagree on token 257"),
    ],
)
def test_a_pickle_that_contradicts_itself_is_refused(load, change, message):
    with pytest.raises(InputError, match=message):
        load(pickle.dumps(LEGACY | change))


def test_a_pickle_over_a_limit_is_not_called_damaged(load):
    doubling = {(97, 97): 256} | {(n, n): n + 1 for n in range(256, 320)}
    with pytest.raises(InputError, match=r"model: The first \d+ tokens are over the limit"):
        load(pickle.dumps(LEGACY | {"merges": doubling}))
    same_bytes = {(97, 97): 256, (256, 97): 257, (97, 256): 258}
    with pytest.raises(InputError, match="model: The tokenizer is damaged: tokens 257 and 258"):
        load(pickle.dumps(LEGACY | {"merges": same_bytes}))


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x04B\xff\xff\xff\x7f",
        b"\x80\x04\x8e" + struct.pack("<Q", 1 << 45),
        b"\x80\x04}r\xff\xff\xff\x7f.",
        b"\x80\x04})" + b"\x85" * 200_000 + b"K\x01s.",
    ],
    ids=["long bytes", "longer bytes", "far memo", "deep key"],
)
def test_a_pickle_cannot_ask_for_memory_or_stack(load, content):
    with pytest.raises(InputError):
        load(content)


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_a_damaged_pickle_is_refused_or_still_right(load, protocol):
    content, rng, refused = pickle.dumps(LEGACY, protocol), random.Random(protocol), 0
    for _ in range(100):
        at = rng.randrange(len(content))
        with pytest.raises(InputError):
            load(content[:at])
        try:
            assert load(content[:at] + rng.randbytes(1) + content[at + 1 :]).merges == [(97, 98), (256, 99)]
        except InputError:
            refused += 1
    assert refused > 50
