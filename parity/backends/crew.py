"""Shares a long list of cases out among several workers, so that a check uses the cores that it has."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from parity.backends.backend import Backend
from parity.cases import Answer, Case
from parity.redaction import carried

LEAST_SHARE = 2_500
"""Fewer cases than this take less time than a worker needs to start."""
_MOST_WORKERS = 8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def answer_together(
    worker: Callable[[int], Backend], model: Mapping[str, Any], cases: Sequence[Case]
) -> list[Answer]:
    """Answers as one backend would. `worker` gives a backend for each number, and the first is 0."""
    count = min(len(cases) // LEAST_SHARE, usable_cores(), _MOST_WORKERS)
    if count < 2:
        return worker(0).answer(model, cases)
    # In turns, since cases of one kind stand together, and some kinds take far longer.
    threads = ThreadPoolExecutor(count)
    try:
        answer_share = carried(lambda at: worker(at).answer(model, cases[at::count]))
        shares = list(threads.map(answer_share, range(count)))
    finally:
        threads.shutdown(wait=False)
    answers: list[Answer] = []
    for index in range(len(cases)):
        answers.append(shares[index % count][index // count])
        if answers[-1].fatal:
            break
    return answers
