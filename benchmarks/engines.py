"""Each tokenizer's fastest public Python calls. This runs in the peers' environments, so it imports little.

A method is named for the job that it does. Where it is not plain which call is the fastest, there are
several, named `job_also`, and all of them run.
"""

import array
import json
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.harness import unspelled

Rows = list[list[int]]


class Engine:
    module: ClassVar[str]
    requirements: ClassVar[tuple[str, ...]] = ()
    """The packages of the engine's own environment. An engine with none runs in this environment."""
    reads_json: ClassVar[bool] = True

    def __init__(self, threads: int) -> None:
        self.library: Any = import_module(self.module)
        self.threads = threads
        self.tokenizer: Any = None

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.Tokenizer.from_file(str(path))

    def single(self, texts: list[str]) -> Any:
        raise NotImplementedError

    def ids(self, output: Any) -> Iterable[int]:
        """Returns all the IDs in the output of `flat` or `document`, for the check. It is not timed."""
        return output  # type: ignore[no-any-return]


class Parity(Engine):
    module = "parity.tokenizer"

    def lists(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch(texts)

    def flat(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch_flat(texts)[0]

    def document(self, text: str) -> Any:
        return self.flat([text])

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.encode
        for text in texts:
            ids = encode(text)
        return ids

    def decode(self, rows: Rows) -> Any:
        return self.tokenizer.decode_batch(rows)

    def stream(self, ids: list[int]) -> Any:
        step = self.tokenizer.decode_stream().step
        return [step(token_id) for token_id in ids]


class Reference(Engine):
    module = "tokenizers"
    requirements: ClassVar[tuple[str, ...]] = ("tokenizers==0.23.*",)

    def lists(self, texts: list[str]) -> Any:
        return [encoding.ids for encoding in self.flat(texts)]

    def flat(self, texts: list[str]) -> Any:
        """Returns encodings whose IDs are not yet read, since this library has no flat output."""
        return self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)

    def document(self, text: str) -> Any:
        return self.flat([text])

    def ids(self, output: Any) -> Iterable[int]:
        return (token_id for encoding in output for token_id in encoding.ids)

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.encode
        for text in texts:
            ids = encode(text, add_special_tokens=False).ids
        return ids

    def decode(self, rows: Rows) -> Any:
        return self.tokenizer.decode_batch(rows, skip_special_tokens=False)

    def stream(self, ids: list[int]) -> Any:
        step, tokenizer = self.library.decoders.DecodeStream().step, self.tokenizer
        return [step(tokenizer, token_id) for token_id in ids]


class Tokenizers1(Reference):
    requirements = ("tokenizers==1.0.*",)

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.Tokenizer.from_file(str(path)).compile()

    def flat(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch(texts, add_special_tokens=False)

    def document(self, text: str) -> Any:
        return [self.tokenizer.encode(text, add_special_tokens=False)]

    def decode(self, rows: Rows) -> Any:
        decode = self.tokenizer.decode
        return [decode(ids, False) for ids in rows]

    def stream(self, ids: list[int]) -> Any:
        step = self.tokenizer.decode_stream().step
        return [step(token_id) for token_id in ids]


class Fastokens(Engine):
    module = "fastokens"
    requirements = ("fastokens==0.3.*",)

    def lists(self, texts: list[str]) -> Any:
        return [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]

    def flat(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch_flat(texts)

    def document(self, text: str) -> Any:
        return self.tokenizer.encode(text)

    def document_also(self, text: str) -> Any:
        return self.flat([text])

    def ids(self, output: Any) -> Iterable[int]:
        return array.array("I", bytes(output[0])) if isinstance(output, tuple) else output.ids

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.encode
        for text in texts:
            ids = encode(text).ids
        return ids

    def decode(self, rows: Rows) -> Any:
        return self.tokenizer.decode_batch(rows)

    def stream(self, ids: list[int]) -> Any:
        step, tokenizer = self.library._native.DecodeStream().step, self.tokenizer
        return [step(tokenizer, token_id) for token_id in ids]


class Gigatoken(Engine):
    module = "gigatoken"
    requirements = ("gigatoken==0.10.*",)

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        import_module("numpy")  # It would do so at its first call, and that is no part of loading.

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.Tokenizer(path)

    def lists(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch_list(texts, parallel=self.threads > 1)

    def flat(self, texts: list[str]) -> Any:
        return self.tokenizer.encode_batch(texts, parallel=self.threads > 1)

    def document(self, text: str) -> Any:
        return self.tokenizer.encode(text)

    def document_also(self, text: str) -> Any:
        return self.flat([text])

    def ids(self, output: Any) -> Iterable[int]:
        return import_module("awkward").ravel(output).to_list()  # type: ignore[no-any-return]

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.backend.encode
        for text in texts:
            ids = encode(text).tolist()
        return ids

    def decode(self, rows: Rows) -> Any:
        decode = self.tokenizer.backend.decode
        return [decode(ids).decode(errors="replace") for ids in rows]


class Tiktoken(Engine):
    module = "tiktoken"
    requirements = ("tiktoken==0.14.*", "numpy")
    reads_json = False

    def load(self, path: Path) -> None:
        import_module("numpy")
        document = json.loads(path.read_bytes())
        pattern = document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
        vocabulary = document["model"]["vocab"]
        ranks = dict(zip(unspelled(vocabulary), vocabulary.values(), strict=True))
        self.tokenizer = self.library.Encoding(
            "model", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
        )

    def lists(self, texts: list[str]) -> Any:
        return list(map(self.tokenizer.encode_ordinary, texts))

    def document(self, text: str) -> Any:
        return self.tokenizer.encode_to_numpy(text, disallowed_special=())

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.encode_ordinary
        for text in texts:
            ids = encode(text)
        return ids

    def decode(self, rows: Rows) -> Any:
        return list(map(self.tokenizer.decode, rows))


class SentencePiece(Engine):
    module = "sentencepiece"
    requirements = ("sentencepiece==0.2.*",)
    reads_json = False

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.SentencePieceProcessor(
            model_file=str(path.with_name("tokenizer.model"))
        )

    def lists(self, texts: list[str]) -> Any:
        return self.tokenizer.encode(texts, num_threads=self.threads)

    def document(self, text: str) -> Any:
        return self.tokenizer.encode(text)

    def single(self, texts: list[str]) -> Any:
        encode = self.tokenizer.encode
        for text in texts:
            ids = encode(text)
        return ids

    def decode(self, rows: Rows) -> Any:
        return self.tokenizer.decode(rows, num_threads=self.threads)


class Nanotoken(Engine):
    module = "nanotoken"
    requirements = ("nanotoken==0.1.*",)

    def load(self, path: Path) -> None:
        import_module("numpy")
        self.tokenizer = self.library.Tokenizer(path)

    def document(self, text: str) -> Any:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def single(self, texts: list[str]) -> Any:
        return [self.document(text).tolist() for text in texts][-1]


class Splintr(Engine):
    module = "splintr"
    requirements = ("splintr-rs==0.22.*",)

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.from_json(str(path))

    def document(self, text: str) -> Any:
        return self.tokenizer.encode_raw(text)

    def document_also(self, text: str) -> Any:
        return self.tokenizer.encode_flat(text)

    def ids(self, output: Any) -> Iterable[int]:
        if not isinstance(output, bytes):
            return output  # type: ignore[no-any-return]
        # The flat call always adds the special tokens. The last of them comes after the text.
        return array.array("I", output)[len(self.tokenizer.encode("")) - 1 : -1]

    def single(self, texts: list[str]) -> Any:
        return [self.document(text) for text in texts][-1]


class Transformers(Engine):
    module = "transformers"

    def load(self, path: Path) -> None:
        self.tokenizer = self.library.AutoTokenizer.from_pretrained(path.parent)

    def single(self, texts: list[str]) -> Any:
        for text in texts:
            ids = self.tokenizer(text)["input_ids"]
        return ids

    def stream(self, ids: list[int]) -> Any:
        """Decodes token by token, as vLLM's detokenizer does."""
        step, backend = import_module("tokenizers").decoders.DecodeStream().step, self.tokenizer._tokenizer
        return [step(backend, token_id) for token_id in ids]

    def call(self, texts: list[str]) -> Any:
        return self.tokenizer(texts)

    def offsets(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, return_offsets_mapping=True)["offset_mapping"]


class Swapped(Transformers):
    def load(self, path: Path) -> None:
        parity = import_module("parity.tokenizer")
        parity.patch_transformers()
        super().load(path)
        if parity.core_calls(self.tokenizer) is None:
            raise RuntimeError("The Rust core was not swapped in.")


OURS, REFERENCE = "parity", "tokenizers 0.23"
SWAPPED, STOCK = "swapped", "transformers"
ENGINES: dict[str, type[Engine]] = {
    REFERENCE: Reference,
    OURS: Parity,
    "tokenizers 1.0": Tokenizers1,
    "gigatoken": Gigatoken,
    "fastokens": Fastokens,
    "tiktoken": Tiktoken,
    "sentencepiece": SentencePiece,
    "nanotoken": Nanotoken,
    "splintr": Splintr,
    STOCK: Transformers,
    SWAPPED: Swapped,
}
