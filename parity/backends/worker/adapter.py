"""What an adapter is. docs/backends.md describes it for backends that plug in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

LONGEST_WAIT = 130
"""The seconds that a busy server may make one request wait. A limit for each minute may be met twice."""
Json = dict[str, Any]


class Unsupported(Exception):
    """This backend says, by design, that it does not run this model. Nothing is compared."""


class Unavailable(Exception):
    """The backend cannot be asked: a server is down, or a library's internals have moved."""

    def __init__(self, own_words: str, quote: object = None) -> None:
        """`quote` is what a library or a server said of a case, which `--redact` withholds."""
        super().__init__(own_words if quote is None else f"{own_words} ({quote})")
        self.own_words = own_words


class NotInstalled(Unavailable):
    """The worker's interpreter lacks a package that the backend needs."""

    def __init__(self, package: str) -> None:
        super().__init__(f"{package} is not installed")
        self.package = package


class NoCount(Exception):
    """A server took one prompt, and did not say how many tokens it had."""


class BadUsage(Exception):
    """The user's options for this backend are wrong, whatever the model."""


class Rendered(NamedTuple):
    """A chat's IDs, with the prompt that they spell where the backend tells it."""

    ids: Iterable[int]
    text: str | None = None
    images: Json | None = None


class Adapter:
    """One library with one model loaded. Each operation is a method that takes a case.

    It returns IDs, a text, or a dict with any of the keys `ids`, `text`, `mask` and `message`.
    """

    operations: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    reads = "tokenizer.json"
    """Where its pipeline comes from: `transformers`, `tokenizer.json`, or `other`."""
    independent = True
    """It does not run on the `tokenizers` library."""
    concurrency = 1
    logs_failures = False
    """The traceback of a failed request is printed, for a worker whose log is kept."""


def join_stream(step: Callable[[int], str | None], ids: Iterable[int]) -> str:
    return "".join(step(token) or "" for token in ids)


def flatten(rows: Iterable[Iterable[int]]) -> list[int]:
    return [int(token) for row in rows for token in row]
