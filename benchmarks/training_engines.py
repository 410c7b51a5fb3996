"""One training run in a fresh process: `python -m benchmarks.training_engines REQUEST` prints it as JSON.

Every trainer does the same job: from a file to byte-level merges, with the GPT-2 split. This runs in the
peers' environments, so it imports little.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.harness import pinned_clock, unspelled

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

Tokens = Callable[[], Iterable[bytes]]
"""A function that returns a trained vocabulary, for the comparison. It is not timed."""


def _documents(path: Path) -> Iterator[str]:
    """Yields the corpus as separate texts, for trainers that share out whole texts among their threads."""
    with path.open(encoding="utf-8") as file:
        while lines := file.readlines(1 << 16):
            yield "".join(lines)


def _parity(library: Any, path: Path, size: int, threads: int) -> Tokens:
    tokenizer = library.BPETokenizer(split="gpt2")
    tokenizer.train_from_files(path, size)
    return lambda: (tokenizer.decode_bytes([token_id]) for token_id in range(len(tokenizer)))


def _rustbpe(library: Any, path: Path, size: int, threads: int) -> Tokens:
    tokenizer = library.Tokenizer()
    tokenizer.train_from_iterator(_documents(path), size, pattern=GPT2)
    return lambda: (bytes(token) for token, _ in tokenizer.get_mergeable_ranks())


def _gigabpe(library: Any, path: Path, size: int, threads: int) -> Tokens:
    vocab, _ = library.train_bpe([str(path)], size, pretokenizer="bytelevel", threads=threads)
    return lambda: unspelled(vocab)


def _gigatoken(library: Any, path: Path, size: int, threads: int) -> Tokens:
    vocab, _ = library.train_bpe(path, size, [])
    return lambda: vocab.values()


def _tokenizers(library: Any, path: Path, size: int, threads: int) -> Tokens:
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = byte_level = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = byte_level.alphabet()
    trainer = library.trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_documents(path), trainer)
    return lambda: unspelled(tokenizer.get_vocab())


@dataclass(frozen=True)
class Trainer:
    train: Callable[[Any, Path, int, int], Tokens]
    environment: tuple[str, ...] = ()
    """The name and the requirement of the trainer's own environment. Ours has none, and runs in this one."""


OURS = "parity"
TRAINERS = {
    OURS: Trainer(_parity),
    "rustbpe": Trainer(_rustbpe, ("rustbpe", "rustbpe==0.1.*")),
    "gigabpe": Trainer(_gigabpe, ("gigabpe", "gigabpe==0.1.*")),
    "gigatoken": Trainer(_gigatoken, ("gigatoken", "gigatoken==0.10.*")),
    "tokenizers": Trainer(_tokenizers, ("tokenizers-0.23", "tokenizers==0.23.*")),
}


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(name: str, corpus: str, size: int, threads: int) -> dict[str, Any]:
    clock = pinned_clock(threads)
    library = import_module(name)
    if name == OURS:
        import_module("parity.training.corpus")  # Imports are not timed, and ours would be put off.
    before, start = _memory("VmRSS"), clock()
    tokens = TRAINERS[name].train(library, Path(corpus), size, threads)
    return {
        "seconds": clock() - start,
        "memory": _memory("VmHWM") - before,
        "version": version("tokenizer-parity" if name == OURS else name),
        "tokens": [token.hex() for token in tokens()],
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
