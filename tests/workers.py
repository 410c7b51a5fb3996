"""Keeps the workers that the tests share within the memory of a CI machine. Left alone, they take 16 GB."""

import time

_IDLE_SECONDS = 60
_MOST_BYTES = 2_500_000_000
_ALWAYS_NEEDED = ("hf", "rust", "vllm")
_last_use = {}


def end_idle_and_large(pool):
    """A worker that is ended here starts again when it is next asked."""
    import psutil

    now = time.monotonic()
    for key, future in list(pool._backends._results.items()):
        backend = future.result()
        if (process := backend._process) is None or process._process.poll() is not None:
            continue
        state = backend.answers_so_far, id(backend._in_memory)
        if _last_use.get(key, (None,))[0] != state:
            _last_use[key] = state, now
        name, _, *unusual = key
        is_usual = name in _ALWAYS_NEEDED and not any(unusual)
        is_idle = not is_usual and now - _last_use[key][1] > _IDLE_SECONDS
        if is_idle or psutil.Process(process._process.pid).memory_info().rss > _MOST_BYTES:
            backend.end_worker()
