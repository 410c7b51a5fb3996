"""A backend's answers to a whole batch, as flat arrays; and the reference's, kept in the cache."""

from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from parity.backends import Loaded, RefusedError
from parity.backends.worker.many import digest_of
from parity.cases import Answer
from parity.engine.batch import RowBatch
from parity.engine.corpus import serialization_versions
from parity.engine.parallel import ParallelBackend
from parity.errors import NotRunError
from parity.storage import digest
from parity.store import Store, compressed, decompressed, key_of

_ID_BYTES = 4
_ALSO_ANSWER = ("jinja2", "sentencepiece", "mistral-common", "tiktoken")
"""Libraries to which transformers hands some of the work."""


class Tokens(msgspec.Struct, frozen=True, dict=True):
    digest: str
    """The digest of the lengths and the IDs."""
    raw_lengths: bytes
    raw_ids: bytes = b""
    errors: dict[int, str] = {}
    """The refusal of each row that has no IDs."""
    packed_ids: bytes | None = None
    """The cache holds these in place of `raw_ids`. A batch on which all agree is never unpacked."""

    @staticmethod
    def of(answers: Sequence[Answer]) -> "Tokens":
        lengths, ids = array("I"), array("I")
        for answer in answers:
            lengths.append(len(answer.ids or ()))
            ids.fromlist(answer.ids or [])
        errors = {row: each.error or "no IDs" for row, each in enumerate(answers) if each.ids is None}
        raw = lengths.tobytes(), ids.tobytes()
        return Tokens(digest_of(*raw), *raw, errors)

    @property
    def lengths(self) -> memoryview:
        return memoryview(self.raw_lengths).cast("I")

    @cached_property
    def _flat(self) -> tuple[bytes, list[int]]:
        ids = self.raw_ids if self.packed_ids is None else decompressed(self.packed_ids)
        return ids, [_ID_BYTES * end for end in accumulate(self.lengths, initial=0)]

    def raw(self, row: int) -> bytes:
        ids, offsets = self._flat
        return ids[offsets[row] : offsets[row + 1]]

    def ids(self, row: int) -> list[int]:
        return memoryview(self.raw(row)).cast("I").tolist()

    def answer(self, row: int) -> Answer:
        return Answer(error=self.errors[row]) if row in self.errors else Answer(self.ids(row))

    def rows_unlike(self, other: "Tokens") -> list[int]:
        if self.digest == other.digest and self.errors.keys() == other.errors.keys():
            return []
        return [
            row
            for row in range(len(self.lengths))
            if self.raw(row) != other.raw(row) or (row in self.errors) != (row in other.errors)
        ]


def ask(side: Loaded, batch: RowBatch, expected: Tokens | None = None) -> Tokens:
    """Has a backend encode a batch. If its IDs have the digest of `expected`, it need not send them."""
    failure = None
    if "encode:many" in side.operations:
        try:
            known = expected.digest if expected and not expected.errors else None
            reply = side.call("encode_many", msgspec.Raw(batch.content), batch.adds_special_tokens, known)
            if expected and reply["digest"] == known:
                return expected
            return Tokens(
                reply["digest"], *msgspec.convert((reply["lengths"], reply["ids"]), tuple[bytes, bytes])
            )
        except (RefusedError, NotRunError) as error:
            failure = error  # Where one text spoils the whole request, asking for each tells which.
    tokens = Tokens.of(side.answer(batch.cases))
    if failure is not None and not tokens.errors:
        raise NotRunError(f"it failed on a batch, though on none of its rows alone: {failure}")
    return tokens


def identify(side: Loaded, is_reference: bool) -> str:
    """Digests the tokenizer that really answers, so that a scan resumes only on the same ones.

    Only the reference's answers outlive a scan, so only its pipeline is worth the wait.
    """
    loaded = [replace(side.info, name=side.kind), side.call("source"), side.model.digests()]
    if not is_reference:
        return digest(loaded)
    pipeline = side.pipeline()
    return digest([loaded, side.call("versions", *_ALSO_ANSWER), side.facts(), pipeline and pipeline.digests])


class Reference:
    """Gives the reference's answers, from the cache if it can. No other backend is asked through this."""

    def __init__(self, backend: ParallelBackend, tokenizer: str, columns: list[str], store: Store) -> None:
        info = backend.first.info
        # Nothing tells that a server, or a plug-in with no version, is still what it was.
        self._store = store if info.versions and not backend.first.traits.remote else Store(None)
        self._backend, self._setting = backend, key_of(tokenizer, columns, serialization_versions())

    def tokens(self, batch: RowBatch) -> Tokens:
        key = key_of(self._setting, batch.kind, batch.digest)
        if kept := self._store.get("tokens", key, Tokens):
            return kept
        with self._backend.worker(batch.progress) as side:
            tokens = ask(side, batch)
        if self._store.is_writing:
            packed = replace(tokens, raw_ids=b"", packed_ids=compressed(tokens.raw_ids))
            self._store.put("tokens", key, packed)
        return tokens
