"""One backend on several cores. It gets another worker only if batches keep waiting."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import TypeVar

from parity.backends import Loaded, LoadOptions, Pool
from parity.errors import NotRunError

_PATIENCE_SECONDS = 0.3
_MOST_SLACK_SECONDS = 10
_THREADED = ("server", "vllm-rs")
"""One worker of these sends many requests at once."""

T = TypeVar("T")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Crew:
    def __init__(self, first: Loaded, options: LoadOptions, most: int, *, reference: bool = False) -> None:
        self.first, self._options, self._is_reference = first, options, reference
        self._vacancies = 0 if first.kind in _THREADED else most - 1
        self._idle: SimpleQueue[tuple[Loaded, float]] = SimpleQueue()
        self._idle.put((first, time.monotonic()))
        self._slack = 0.0
        """The seconds that workers lately idled, less those that batches waited."""
        self._pools: list[Pool] = []
        self._lock = threading.Lock()

    @contextmanager
    def worker(self) -> Iterator[Loaded]:
        side = self._take()
        try:
            yield side
        finally:
            self._idle.put((side, time.monotonic()))

    def _take(self) -> Loaded:
        """One stall of a backend that mostly idles is not worth another worker's memory."""
        while True:
            try:
                side, since = self._idle.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                self._slack = max(self._slack - _PATIENCE_SECONDS, 0)
                if not self._slack and (new := self._new_worker()):
                    return new
            else:
                self._slack = min(self._slack + time.monotonic() - since, _MOST_SLACK_SECONDS)
                return side

    def _new_worker(self) -> Loaded | None:
        with self._lock:
            if self._vacancies <= 0:
                return None
            self._vacancies -= 1
            self._pools.append(pool := Pool())
        side = pool.load(self.first.name, self.first.model, self._options, reference=self._is_reference)
        if side.info != self.first.info:
            raise NotRunError(f"a further worker did not load what the first did ({side.refusal})")
        return side

    def close(self) -> None:
        """Ends the workers that it started."""
        with self._lock:
            self._vacancies = 0
        for pool in self._pools:
            pool.close()


def map_in_order(work: Callable[[T], Result], items: Iterable[T], workers: int) -> Generator[Result]:
    """Reads only a little ahead, so that memory stays flat."""
    # One more than the workers, so that none idles while its last answer is compared.
    threads = ThreadPoolExecutor(workers + 1)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            while pending and (len(pending) > 2 * workers + 2 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
