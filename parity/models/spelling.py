"""Turns a vocabulary entry, as the model spells it, back into text that produces it."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from parity.models.pipeline import Pipeline

WORD_MARK = "▁"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_NOT_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}

# Byte-level models keep printable bytes as they are, and move the rest up from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_SYMBOLS = {byte: chr(byte) for byte in _PRINTABLE} | {b: chr(256 + n) for n, b in enumerate(_MOVED)}
_TO_LATIN1 = {ord(symbol): byte for byte, symbol in BYTE_SYMBOLS.items()}

# First bytes of letters, ideographs, symbols and rare planes, by the continuation bytes they lack.
_OPENINGS = {
    1: (b"\xea\x99", b"\xf0\x90\x90", b"\xe2\xa1", b"\xdb", b"\xe9\xbe", b"\xf3\xb0\xb0"),
    2: (b"\xf0\xa1", b"\xe3", b"\xf3\xb0", b"\xe2", b"\xea", b"\xe1"),
    3: (b"\xf0", b"\xf3", b"\xf1"),
}
_FILLERS = (b"\xbb", b"\x91", b"\xa7", b"\x80", b"\x9d", b"\xb2")


def token_bytes(token: str, pipeline: Pipeline) -> bytes:
    """Returns the bytes of text that a vocabulary entry stands for."""
    if token in pipeline["added_tokens"]:
        return token.encode()
    options = pipeline["model_options"]
    token = token.removeprefix(options.get("continuing_subword_prefix") or "")
    token = token.removesuffix(options.get("end_of_word_suffix") or "")
    if pipeline.byte_level:
        try:
            return token.translate(_TO_LATIN1).encode("latin-1")
        except UnicodeEncodeError:
            return token.encode()
    if options.get("byte_fallback") and (byte := BYTE_TOKEN.fullmatch(token)):
        return bytes.fromhex(byte[1])
    return token.replace(WORD_MARK, " ").encode()


class Spelling(dict[int, bytes]):
    """Maps an ID to the bytes that it stands for. A dummy prefix is spelled as a space."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self._pipeline = pipeline

    def __missing__(self, token: int) -> bytes:
        self[token] = token_bytes(self._pipeline.pieces.get(token, ""), self._pipeline)
        return self[token]

    def of(self, ids: Iterable[int]) -> bytes:
        return b"".join(map(self.__getitem__, ids))

    def text_of(self, ids: Iterable[int]) -> str:
        return self.of(ids).decode(errors="replace")

    def offsets(self, ids: Iterable[int]) -> list[int]:
        """Returns the byte at which each token starts, and then the length of all."""
        return list(accumulate(map(len, map(self.__getitem__, ids)), initial=0))


def texts_holding(fragment: bytes) -> Iterator[str]:
    """Yields valid texts that hold these bytes, which may start or end inside a character."""
    try:
        yield fragment.decode()
        return
    except UnicodeDecodeError:
        pass
    loose = len(fragment) - len(fragment.lstrip(bytes(range(0x80, 0xC0))))
    openings = _OPENINGS.get(loose, (b"",))
    for turn in range(len(_FILLERS) ** 2):
        start = openings[turn % len(openings)] + fragment
        filler = _FILLERS[(turn + turn // len(_FILLERS)) % len(_FILLERS)]
        for missing in range(4):
            try:
                yield (start + filler * missing).decode()
                break
            except UnicodeDecodeError:
                continue


def byte_token_ids(pipeline: Pipeline) -> dict[int, int]:
    """Returns the token ID of each byte that has a vocabulary entry of its own."""
    spelled = BYTE_SYMBOLS if pipeline.byte_level else {byte: f"<0x{byte:02X}>" for byte in range(256)}
    return {
        byte: pipeline.vocabulary[token] for byte, token in spelled.items() if token in pipeline.vocabulary
    }


def bytes_without_entry(pipeline: Pipeline) -> bytes:
    """Returns the bytes that can occur in valid UTF-8, and have no vocabulary entry of their own."""
    return bytes(sorted(set(range(256)) - byte_token_ids(pipeline).keys() - _NOT_IN_UTF8))
