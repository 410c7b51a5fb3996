"""Helpers for all benchmarks. Peers' environments import them too, so they use only the standard library."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.environments import ROOT


class RunFailedError(Exception):
    pass


def in_fresh_process(python: str | Path, module: str, request: dict[str, Any], seconds: int) -> Any:
    """Runs a module with the request as its argument, and returns the result that it prints last."""
    switches = {
        "RAYON_NUM_THREADS": str(request["threads"]),
        "TOKENIZERS_PARALLELISM": "true",
        "RUST_BACKTRACE": "0",
    }
    command = [python, "-m", module, json.dumps(request)]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | switches, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise RunFailedError(f"no answer in {seconds} s") from None
    if done.returncode != 0:
        raise RunFailedError((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1])
    return json.loads(done.stdout.splitlines()[-1])


def pinned_clock(threads: int) -> Callable[[], float]:
    """Keeps this process to as many cores as `threads`, and returns the clock to time it with.

    CPU time leaves out other processes' work, but cannot show what several threads gain.
    """
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    return time.process_time if threads == 1 else time.perf_counter


def unspelled(tokens: Iterable[str]) -> Iterator[bytes]:
    """Yields the bytes that each byte-level token spells."""
    moved = dict(enumerate((byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()), 256))
    return (token.translate(moved).encode("latin-1") for token in tokens)
