"""One measurement, in a fresh process: `python -m benchmarks.measure REQUEST` prints its result as JSON."""

import array
import gc
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.engines import ENGINES, Engine
from benchmarks.harness import pinned_clock

GREETING = "Hello, world!"
RECORDS_IN_A_STREAM = 20
PACKAGES = {"parity.tokenizer": "tokenizer-parity", "splintr": "splintr-rs"}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def digest(engine: Engine, job: str, output: Any) -> str:
    ids: Iterable[int]
    match job:
        case "decode" | "stream":
            return hashlib.sha256("".join(filter(None, chain.from_iterable(output))).encode()).hexdigest()
        case "lists" | "call":
            ids = chain.from_iterable(output["input_ids"] if job == "call" else output)
        case "offsets":
            ids = chain.from_iterable(chain.from_iterable(output))
        case "flat" | "document":
            ids = engine.ids(output)
        case _:
            ids = output
    return hashlib.sha256(array.array("I", iter(ids))).hexdigest()


def read_input(job: str, path: Path, share: float) -> tuple[Any, int]:
    """Returns a job's input and its size: in tokens for decoding, in calls for `single`, else in bytes."""
    content = path.read_bytes()
    if job in ("decode", "stream"):
        rows = json.loads(content)
        rows = rows[: int(len(rows) * share)]
        if job == "stream":
            starts = range(0, len(rows), RECORDS_IN_A_STREAM)
            rows = [list(chain.from_iterable(rows[at : at + RECORDS_IN_A_STREAM])) for at in starts]
        return rows, sum(map(len, rows))
    content = content[: int(len(content) * share)]
    text = content.decode(errors="ignore")
    if job == "document":
        return text, len(content)
    lines = text.splitlines()
    return lines, len(lines) if job == "single" else len(content) - len(lines)


def measure(
    engine: str, method: str, model: str, corpus: str, threads: int, share: float, check: bool
) -> dict[str, Any]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers would take seconds to import it.
    clock = pinned_clock(threads)
    job = method.removesuffix("_also")
    runner = ENGINES[engine](threads)
    found = {"version": version(PACKAGES.get(runner.module, runner.module))}

    before = resident_bytes() if job == "memory" else 0
    start = clock()
    runner.load(Path(model))
    # With one short call, so that no work is hidden by being put off.
    output = runner.single([GREETING])
    seconds = clock() - start
    if job in ("load", "memory"):
        cost = seconds if job == "load" else resident_bytes() - before
        return found | {"cost": cost, "size": 1, "digest": digest(runner, job, output)}

    call = getattr(runner, method)
    if job in ("lists", "flat", "document"):  # Some import a module at their first call.
        call(GREETING if job == "document" else [GREETING])
    argument, size = read_input(job, Path(corpus), share)
    gc.collect()
    start = clock()
    output = list(map(call, argument)) if job == "stream" else call(argument)
    # The collector's first walk over new lists is part of their price, even if it has been put off.
    gc.collect(0)
    return found | {"cost": clock() - start, "size": size, "digest": check and digest(runner, job, output)}


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))), flush=True)
    os._exit(0)  # Taking the results apart would be most of the run.
