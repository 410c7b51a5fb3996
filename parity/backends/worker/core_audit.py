"""Refuses an answer that our core did not give, so that no fall-back can pass for parity."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .adapter import Unavailable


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
