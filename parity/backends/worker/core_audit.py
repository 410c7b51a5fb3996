"""Refuses an answer that our core did not give, so that no fall-back can pass for parity."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .adapter import Json, Unavailable


@contextmanager
def on_core(tokenizer: Any, operation: str, has_work: object = True) -> Iterator[None]:
    from parity.tokenizer import core_calls

    def count() -> int:
        calls = core_calls(tokenizer)
        if calls is None:
            raise Unavailable("the Rust core was not swapped in")
        return calls[operation]

    before = count()
    yield
    if has_work and count() == before:
        raise Unavailable(f"a call to {operation} was not answered by the Rust core")


class OnCore:
    """Goes before an adapter among a class's bases, and audits each of its operations."""

    tokenizer: Any
    independent = True

    def _audited(self, method: str, case: Json, counted: str, has_work: object = True) -> Any:
        with on_core(self.tokenizer, counted, has_work):
            return getattr(super(), method)(case)

    def encode(self, case: Json) -> Any:
        return self._audited("encode", case, "encode")

    def batch(self, case: Json) -> Any:
        return self._audited("batch", case, "encode")

    def pad(self, case: Json) -> Any:
        return self._audited("pad", case, "encode")

    def chat(self, case: Json) -> Any:
        return self._audited("chat", case, "encode", not case.get("text_only"))

    def mask(self, case: Json) -> Any:
        return self._audited("mask", case, "encode")

    def decode(self, case: Json) -> Any:
        return self._audited("decode", case, "decode", case["ids"])
