"""Runs one backend on several cores. It gets another worker only if batches keep waiting."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from queue import Empty, SimpleQueue
from typing import TypeVar

from parity.backends import Loaded, LoadOptions, Pool
from parity.errors import NotRunError, ParityError
from parity.redaction import carried

_PATIENCE_SECONDS = 0.3
_MOST_SLACK_SECONDS = 10
_WORTH_A_WORKER_SECONDS = 5

T = TypeVar("T")
Result = TypeVar("Result")


class ParallelBackend:
    def __init__(self, first: Loaded, options: LoadOptions, most: int, *, reference: bool = False) -> None:
        first = copy(first)  # With answers of its own, which are forgotten after each batch.
        first.forget()
        self.first, self._options, self._is_reference = first, options, reference
        self._workers_to_go = 0 if first.traits.concurrent else most - 1
        self._idle: SimpleQueue[tuple[Loaded, float]] = SimpleQueue()
        self._idle.put((first, time.monotonic()))
        self._slack = 0.0
        """The seconds that workers lately idled, less those that batches waited."""
        self._start: tuple[float, float] | None = None
        """The time and the progress of the first batch."""
        self._failure: ParityError | None = None
        self._pools: list[Pool] = []
        self._lock = threading.Lock()

    @contextmanager
    def worker(self, progress: float) -> Iterator[Loaded]:
        """Lends an idle worker. `progress` is the share of the corpus that lies before the batch."""
        self._start = self._start or (time.monotonic(), progress)
        side = self._take(progress)
        try:
            yield side
        finally:
            side.forget()
            self._idle.put((side, time.monotonic()))

    def _take(self, progress: float) -> Loaded:
        """Waits for an idle worker, and starts another if batches keep waiting.

        One stall of a backend that mostly idles is not worth another worker's memory.
        """
        while self._failure is None:
            try:
                side, since = self._idle.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                self._slack = max(self._slack - _PATIENCE_SECONDS, 0)
                if not self._slack and self._has_much_left(progress):
                    self._start_worker()
            else:
                self._slack = min(self._slack + time.monotonic() - since, _MOST_SLACK_SECONDS)
                return side
        raise self._failure

    def _has_much_left(self, progress: float) -> bool:
        """Tells whether, at the pace so far, another worker would be ready in time to help."""
        assert self._start is not None
        elapsed, done = time.monotonic() - self._start[0], progress - self._start[1]
        return elapsed > _WORTH_A_WORKER_SECONDS or elapsed * (1 - progress) > _WORTH_A_WORKER_SECONDS * done

    def _start_worker(self) -> None:
        """Starts a worker in a thread of its own. Batches end in order, so one that waited would stop all."""
        with self._lock:
            if self._workers_to_go > 0:
                self._workers_to_go -= 1
                self._pools.append(pool := Pool())
                threading.Thread(target=carried(self._load), args=[pool], daemon=True).start()

    def _load(self, pool: Pool) -> None:
        try:
            side = pool.load(self.first.name, self.first.model, self._options, reference=self._is_reference)
            if side.info != self.first.info:
                raise NotRunError(f"a further worker did not load what the first did ({side.refusal})")
            self._idle.put((side, time.monotonic()))
        except ParityError as error:
            self._failure = error

    def close(self) -> None:
        """Ends the workers that it started."""
        with self._lock:
            self._workers_to_go = 0
        for pool in self._pools:
            pool.close()


def map_in_order(work: Callable[[T], Result], items: Iterable[T], workers: int) -> Generator[Result]:
    """Reads only a little ahead, so that memory stays flat."""
    # One more than the workers, so that none idles while its last answer is compared.
    threads = ThreadPoolExecutor(workers + 1)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(carried(work), item))
            while pending and (len(pending) > 2 * workers + 2 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
