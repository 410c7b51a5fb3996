"""Reads the tokenizer in a GGUF file's header, and writes it into a file with next to no weights.

The `gguf` library needs many seconds for one vocabulary, which is too long for the gate. Here each value
stays the bytes that it was, so a copy cannot differ from its original.
"""

from __future__ import annotations

import hashlib
import mmap
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAGIC, _VERSIONS = b"GGUF", (2, 3)
_UINT32, _FLOAT32, _BOOL, _STRING, _ARRAY = 4, 6, 7, 8, 9
_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, _UINT32: 4, 5: 4, _FLOAT32: 4, _BOOL: 1, 10: 8, 11: 8, 12: 8}
_LARGEST_HEADER = 1 << 30
_TOKENS, _ARCHITECTURE = "tokenizer.ggml.tokens", "general.architecture"
_KEPT = ("tokenizer.", "general.name", _ARCHITECTURE)
"""llama.cpp adjusts some tokens by the model's name, and a few encoders' by their architecture."""
_WIDTH = 32
_length_at = struct.Struct("<Q").unpack_from


class NotGgufError(Exception):
    """Its message can follow the file's name."""


class Header(NamedTuple):
    values: dict[str, bytes]
    """Each value that bears on tokenization, with its type, as it is stored."""

    @property
    def has_tokenizer(self) -> bool:
        """A vision tower has none, and nor has a later part of a model in several files."""
        return _TOKENS in self.values

    @property
    def digest(self) -> str:
        """It follows the tokenizer and the templates. All quantizations of one conversion share it."""
        return hashlib.sha256(_entries(self.values)).hexdigest()

    def text(self, key: str) -> str | None:
        stored = self.values.get(key, b"")
        return stored[12:].decode(errors="replace") if stored[:4] == struct.pack("<I", _STRING) else None


def _end_of_values(data: mmap.mmap, at: int, kind: int, count: int) -> int:
    if kind != _STRING:
        return at + _SIZES[kind] * count
    for _ in range(count):
        at += 8 + _length_at(data, at)[0]
        if at > _LARGEST_HEADER:
            break
    return at


def _read_values(data: mmap.mmap) -> dict[str, bytes]:
    magic, version, _, count = struct.unpack_from("<4sIQQ", data)
    if magic != _MAGIC:
        raise NotGgufError("is no GGUF file. If it is a Git LFS pointer, run `git lfs pull`")
    if version not in _VERSIONS:
        raise NotGgufError(f"has GGUF version {version}, and only little-endian 2 and 3 are read")
    values, at = {}, 24
    for _ in range(count):
        start = _end_of_values(data, at, _STRING, 1)
        (kind,), length, first = struct.unpack_from("<I", data, start), 1, start + 4
        if kind == _ARRAY:
            (kind, length), first = struct.unpack_from("<IQ", data, first), first + 12
        end = _end_of_values(data, first, kind, length)
        if end > min(len(data), _LARGEST_HEADER):
            raise struct.error
        if (key := data[at + 8 : start].decode()).startswith(_KEPT):
            values[key] = data[start:end]
        at = end
    return values


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return Header(_read_values(data))
    except OSError as error:
        raise NotGgufError(f"cannot be read ({error.strerror}). Check its path") from None
    except (struct.error, ValueError, KeyError, OverflowError):
        raise NotGgufError(
            "has a header that is cut short or damaged. Download or convert it again"
        ) from None


def tokenizer_digest(path: Path) -> str | None:
    """Returns None for a file with no tokenizer, and an empty text for one that cannot be read."""
    with suppress(NotGgufError):
        header = read_header(path)
        return header.digest if header.has_tokenizer else None
    return ""


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _entries(values: dict[str, bytes]) -> bytes:
    return b"".join(_string(key) + value for key, value in sorted(values.items()))


def write_stand_in(header: Header, path: Path) -> None:
    """Writes a model of one tiny layer with this tokenizer, since llama-server refuses a tokenizer alone."""
    sizes = {"block_count": 1, "attention.head_count": 1, "context_length": 4096}
    sizes |= dict.fromkeys(("embedding_length", "feed_forward_length", "rope.dimension_count"), _WIDTH)
    values = {
        **header.values,
        **{f"llama.{key}": struct.pack("<II", _UINT32, size) for key, size in sizes.items()},
        "llama.attention.layer_norm_rms_epsilon": struct.pack("<If", _FLOAT32, 1e-5),
        _ARCHITECTURE: struct.pack("<I", _STRING) + _string("llama"),
    }
    rows = {"token_embd": _length_at(header.values[_TOKENS], 8)[0]}
    rows |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), 1)
    rows |= {f"blk.0.attn_{name}": _WIDTH for name in ("q", "k", "v", "output")}
    rows |= {f"blk.0.ffn_{name}": _WIDTH for name in ("gate", "up", "down")}
    head, offset = struct.pack("<4sIQQ", _MAGIC, _VERSIONS[-1], len(rows), len(values)) + _entries(values), 0
    for name, count in rows.items():
        head += _string(f"{name}.weight") + struct.pack("<IQQIQ", 2, _WIDTH, count, 0, offset)
        offset += 4 * _WIDTH * count
    with path.open("wb") as file:
        file.write(head)
        file.truncate(len(head) + -len(head) % 32 + offset)  # The weights are all zero.
