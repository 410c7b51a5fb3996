"""`parity.BPETokenizer`, which has the interface of the rust-bpe-tokenizer package."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, Protocol, Self, SupportsIndex

from parity._native import BpeModel, Trainer
from parity.errors import InputError

StrPath = str | os.PathLike[str]
Report = Callable[[float, str], object]

_MAX_FILE_BYTES = 256 << 20
_BATCH_CHARACTERS, _BATCH_TEXTS = 4 << 20, 1 << 15
_NO_TOKEN = 2**32 - 1


class ProgressBar(Protocol):
    """An object that shows progress, such as Streamlit's progress bar."""

    def progress(self, share: float, message: str, /) -> object: ...


class BPETokenizer:
    """A byte-level BPE tokenizer that you train.

    IDs 0 to 255 are the bytes, merge k makes ID 256 + k, and the special tokens come last.
    """

    __module__ = "parity"  # Pickles name the class by this path, which stays when files move.
    _roles: Mapping[str, str] = {}
    """The tokens for EOS, BOS and padding in the folder that this tokenizer was loaded from."""

    def __init__(
        self, *, split: Literal["default", "gpt2", "llama3"] = "default", special_tokens: Iterable[str] = ()
    ) -> None:
        self._model = BpeModel(split, _listed(special_tokens), [])

    def train(
        self,
        text: str,
        vocab_size: int,
        progress_bar: ProgressBar | Report | int | None = None,
        n_workers: int | None = None,
    ) -> list[int]:
        """Replaces the merges by those learned from `text`, and returns its IDs.

        The most frequent pair wins, and a tie goes to the smaller pair of IDs. It stops at `vocab_size`,
        which includes the special tokens, or when no pair is left. If it is interrupted, nothing changes.

        `progress_bar`, or its `progress` method, is called with the share that is done and a message.
        `n_workers` is ignored, also in third place: RAYON_NUM_THREADS sets the threads.
        """
        trainer, report = self._trainer(vocab_size), _reporter(progress_bar)
        trainer.add_texts([text], report)
        model = trainer.finish(report)
        ids = model.encode(text, True)
        self._model = model
        return ids

    def train_from_iterator(
        self,
        texts: Iterable[str | Iterable[str]],
        vocab_size: int,
        *,
        progress_bar: ProgressBar | Report | None = None,
    ) -> None:
        """Trains like `train`, on texts or batches of them. Only their distinct words are kept in memory."""
        if isinstance(texts, str | bytes):
            raise TypeError("`texts` must yield texts. For one text, use train().")
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            raise TypeError(f"A {type(texts).__name__} yields its columns' names. Pass the column of texts.")
        trainer, report, count = self._trainer(vocab_size), _reporter(progress_bar), 0
        for batch in _batches(texts):
            trainer.add_texts(batch, _reporter(None))
            count += len(batch)
            report(0.0, f"Counted the words of {count:,} texts")
        self._model = trainer.finish(report)

    def train_from_files(
        self,
        files: StrPath | Iterable[StrPath],
        vocab_size: int,
        *,
        progress_bar: ProgressBar | Report | None = None,
        field: str | None = None,
        format: str | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        header_line: int | None = None,
    ) -> None:
        """Trains like `train`, on files, folders or globs. Only their distinct words are kept in memory.

        A plain file is one text, and so is each record of JSONL, CSV or Parquet. Whatever had to be
        assumed or left out is a warning. The options are the flags of `parity train`.
        """
        from parity.data import ReadOptions
        from parity.training.corpus import count_files

        names = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
        options = ReadOptions(
            field=field, format=format, encoding=encoding, separator=separator, header_line=header_line
        )
        trainer, report = self._trainer(vocab_size), _reporter(progress_bar)
        count_files(trainer, names, options, report)
        self._model = trainer.finish(report)

    def _trainer(self, vocab_size: int) -> Trainer:
        return Trainer(self._model, min(max(operator.index(vocab_size), 0), sys.maxsize))

    def add_special_tokens(self, tokens: Iterable[str]) -> None:
        """Gives each new special token the next ID. No other ID changes."""
        special = list(dict.fromkeys([*self._model.special_tokens, *_listed(tokens)]))
        self._model = BpeModel(self.split, special, self.merges)

    def encode(
        self,
        text: str,
        progress_bar: ProgressBar | Report | None = None,
        logger: Callable[[str], object] | None = None,
        use_parallel: bool = True,
    ) -> list[int]:
        """Returns the text's IDs, whatever `use_parallel` is. A special token in the text becomes its ID."""
        if logger is not None:
            logger("Encoding in parallel" if use_parallel else "Encoding on one thread")
        ids = self._model.encode(text, bool(use_parallel))
        if progress_bar is not None:
            _reporter(progress_bar)(1.0, "Encoded")
        return ids

    def decode(self, ids: Iterable[SupportsIndex], strict: bool = False) -> str:
        """Returns the text of the IDs.

        Unknown IDs are skipped, and bad UTF-8 becomes U+FFFD. If `strict`, either is a `ValueError`.
        """
        return self.decode_bytes(ids, strict).decode(errors="strict" if strict else "replace")

    def decode_bytes(self, ids: Iterable[SupportsIndex], strict: bool = False) -> bytes:
        """Returns the bytes of the IDs. Unknown IDs are skipped, or are a `ValueError` if `strict`."""
        ids = ids if isinstance(ids, list) else list(ids)
        try:
            return self._model.decode_bytes(ids, strict)
        except OverflowError:  # Such as the -100 of labels.
            in_range = [n if 0 <= n < _NO_TOKEN else _NO_TOKEN for n in map(operator.index, ids)]
            return self._model.decode_bytes(in_range, strict)

    def save(self, filepath: StrPath) -> None:
        """Writes a `.bpe` file."""
        from parity.storage import write_atomically

        write_atomically(Path(filepath), self._model.to_bytes())

    @classmethod
    def load(cls, filepath: StrPath) -> Self:
        """Reads a `.bpe` file, a folder from `save_pretrained` or a legacy `.pkl`. It runs no code."""
        from parity.storage import read_bytes
        from parity.training import folder, legacy

        is_folder = Path(filepath).is_dir()
        path = Path(filepath) / folder.MODEL_FILE if is_folder else Path(filepath)
        content = read_bytes(path, _MAX_FILE_BYTES)
        tokenizer = cls.__new__(cls)
        try:
            read = legacy.migrate if legacy.is_pickle(content) else BpeModel.from_bytes
            tokenizer._model = read(content)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if is_folder:
            tokenizer._roles = folder.saved_roles(path.parent, tokenizer._model)
        return tokenizer

    def save_pretrained(
        self,
        folder: StrPath,
        *,
        eos_token: str | None = None,
        bos_token: str | None = None,
        pad_token: str | None = None,
    ) -> None:
        """Writes a Hugging Face folder, which gives the same IDs in transformers and vLLM.

        Each role names one of the special tokens. One that is left out stays as it was loaded, or goes to a
        token with a usual name, such as `<|endoftext|>`, `<s>` or `<pad>`. None is ever added to a text.
        """
        from parity.training.folder import write_folder

        roles = {"eos_token": eos_token, "bos_token": bos_token, "pad_token": pad_token}
        chosen = {role: self._roles.get(role) if token is None else token for role, token in roles.items()}
        write_folder(Path(folder), self._model, chosen)

    @property
    def vocab_size(self) -> int:
        return self._model.vocab_size

    @property
    def merges(self) -> list[tuple[int, int]]:
        """The left and the right ID of each merge, in the order in which they were learned."""
        return self._model.merges

    @property
    def merges_len(self) -> int:
        return len(self) - 256 - len(self._model.special_tokens)

    @property
    def special_tokens(self) -> dict[str, int]:
        """Each special token's ID."""
        return {token: at for at, token in enumerate(self._model.special_tokens, 256 + self.merges_len)}

    @property
    def split(self) -> str:
        return self._model.split

    def __len__(self) -> int:
        return self._model.vocab_size

    def __repr__(self) -> str:
        return f"{type(self).__name__}(vocab_size={len(self)}, merges={self.merges_len})"

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_model": self._model.to_bytes()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        vars(self).update(state, _model=BpeModel.from_bytes(state["_model"]))


def _listed(tokens: Iterable[str]) -> list[str]:
    if isinstance(tokens, str | set | frozenset):
        raise TypeError(f"Special tokens get their IDs in order. Give a list, not a {type(tokens).__name__}.")
    return list(tokens)


def _reporter(progress_bar: ProgressBar | Report | int | None) -> Report:
    if progress_bar is None or isinstance(progress_bar, int):
        return lambda share, message: None
    report = getattr(progress_bar, "progress", progress_bar)
    if not callable(report):
        raise TypeError(
            "`progress_bar` must take a share and a message, or have a `progress` method that does."
        )
    return report


def _batches(texts: Iterable[str | Iterable[str]]) -> Iterator[list[str]]:
    batch, size = [], 0
    for number, item in enumerate(texts):
        is_batch = not isinstance(item, str | bytes | dict) and isinstance(item, Iterable)
        for text in item if is_batch else (item,):
            if not isinstance(text, str):
                raise TypeError(
                    f"Item {number} must be a str or a list of them, and has {type(text).__name__}."
                )
            batch.append(text)
            size += len(text)
            if size >= _BATCH_CHARACTERS or len(batch) >= _BATCH_TEXTS:
                yield batch
                batch, size = [], 0
    yield batch
