"""Work that is done once, however many threads ask for it."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from functools import wraps
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Cached(Protocol):
    def __call__(self, inputs: object, kind: Any, make: Callable[[], T], libraries: Sequence[str] = ()) -> T:
        """Returns what `make` returns, or what it returned in an earlier run, as the type `kind`.

        Only `inputs`, our code and the `libraries` may decide it, and it holds none of the user's text.
        """


def uncached(inputs: object, kind: Any, make: Callable[[], T], libraries: Sequence[str] = ()) -> T:
    return make()


class Memo(Generic[T]):
    """Remembers a failure too, so that each asker gets the same reason."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            is_first = key not in self._results
            result = self._results.setdefault(key, Future())
        if is_first:
            try:
                result.set_result(make())
            except BaseException as error:
                result.set_exception(error)
        return result.result()

    def values(self) -> list[T]:
        """Returns what has been made so far."""
        with self._lock:
            results = list(self._results.values())
        return [result.result() for result in results if result.done() and result.exception() is None]


def once(method: Callable[..., T]) -> Callable[..., T]:
    """Runs a function once for each set of arguments. The first argument keeps the results."""

    @wraps(method)
    def remembered(owner: Any, *arguments: Hashable) -> T:
        memo: Memo[T] = vars(owner).get("_memo") or vars(owner).setdefault("_memo", Memo())
        return memo.get((method, arguments), lambda: method(owner, *arguments))

    return remembered
