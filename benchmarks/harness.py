"""What the races share. Peers' environments import it too, so it uses only the standard library."""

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
    """The module takes the request as its argument, and prints its result as the last line."""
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
    """Keeps this process to so many cores. CPU time leaves out other work, but says nothing of threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    return time.process_time if threads == 1 else time.perf_counter


def unspelled(tokens: Iterable[str]) -> Iterator[bytes]:
    """The bytes of byte-level tokens."""
    moved = dict(enumerate((byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()), 256))
    return (token.translate(moved).encode("latin-1") for token in tokens)
