"""The Rust extension. `parity.Tokenizer` is the public way to it."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, SupportsIndex, final

from parity.errors import InputError

class MalformedError(InputError):
    """A tokenizer's file or merges are damaged, as opposed to sound but over a limit."""

class Core:
    def __new__(cls, source: str | os.PathLike[str]) -> Self:
        """Loads JSON from a str, or a file from a path object."""

    def _to_json(self) -> str: ...
    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """Returns the text's IDs, truncated and padded if the file says so."""

    def encode_batch(self, texts: Iterable[str], add_special_tokens: bool = False) -> list[list[int]]:
        """Returns each text's IDs. A large batch runs on several threads, without the GIL."""

    def encode_batch_flat(
        self, texts: Iterable[str], add_special_tokens: bool = False
    ) -> tuple[memoryview, memoryview]:
        """Returns read-only `(ids, offsets)`, of uint32 and int64.

        Text i has `ids[offsets[i] : offsets[i + 1]]`.
        """

    def decode(self, ids: Iterable[SupportsIndex], skip_special_tokens: bool = False) -> str:
        """Returns the text of the IDs. Unknown IDs are left out, and bad UTF-8 becomes U+FFFD."""

    def decode_batch(
        self, sequences: Iterable[Iterable[SupportsIndex]], skip_special_tokens: bool = False
    ) -> list[str]: ...
    def decode_stream(
        self, skip_special_tokens: bool = False, *, prompt_ids: Iterable[SupportsIndex] | None = None
    ) -> DecodeStream:
        """Returns a stream that decodes token by token, after a prompt whose own text it leaves out."""

@final
class DecodeStream:
    def step(self, token_id: SupportsIndex | Sequence[SupportsIndex]) -> str | None:
        """Returns the new text, or None while a character is incomplete."""

@final
class Encoding:
    """A stand-in that has the attributes and methods of `tokenizers.Encoding`."""

    def materialize(self) -> Any:
        """Returns a real `tokenizers.Encoding` that holds the same columns."""

    def __len__(self) -> int: ...
    def __getattr__(self, name: str) -> Any: ...

def load_live(json: str, added: list[tuple[str, int, str, bool]]) -> Core:
    """Loads the JSON of a running `tokenizers.Tokenizer`.

    `added` holds each added token's content, ID, spelling for the decoder, and whether it is special.
    """

def encode_rows(
    core: Core,
    inputs: Sequence[Any],
    is_pretokenized: bool,
    add_special_tokens: bool,
    split_special_tokens: bool,
    truncation: dict[str, Any] | None,
    padding: dict[str, Any] | None,
) -> list[Encoding]: ...

@final
class BpeModel:
    """The split, merges and special tokens that a `parity.BPETokenizer` holds. It never changes."""

    def __new__(cls, split: str, special: Sequence[str], merges: Sequence[tuple[int, int]]) -> Self: ...
    @staticmethod
    def from_bytes(content: bytes) -> BpeModel: ...
    def to_bytes(self) -> bytes: ...
    def to_json(self) -> str: ...
    @property
    def split(self) -> str: ...
    @property
    def special_tokens(self) -> list[str]: ...
    @property
    def merges(self) -> list[tuple[int, int]]: ...
    @property
    def vocab_size(self) -> int: ...
    def encode(self, text: str, parallel: bool) -> list[int]: ...
    def decode_bytes(self, source: Iterable[SupportsIndex], strict: bool) -> bytes: ...

@final
class Trainer:
    """Counts words and learns merges without the GIL. An exception from `progress` stops it."""

    def __new__(cls, like: BpeModel, vocab_size: int) -> Self: ...
    def add_texts(self, texts: Iterable[str], progress: Callable[[float, str], object]) -> None: ...
    def add_utf8(self, part: bytes) -> bool:
        """Counts the next part of one long text, cut between any characters. Returns False for bad UTF-8."""

    def end_parts(self) -> None: ...
    def finish(self, progress: Callable[[float, str], object]) -> BpeModel: ...
