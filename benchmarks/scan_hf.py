"""`hf` alone: a process on each core encodes records that are already serialized, and keeps nothing.

`python -m benchmarks.scan_hf MODEL RECORDS` prints the wall and CPU seconds of the encoding itself.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from pathlib import Path

from parity.backends.crew import usable_cores

_BATCH = 256


def encode_share(model: str, records: Path, worker: int) -> tuple[float, float]:
    os.environ.update(TOKENIZERS_PARALLELISM="false", TRANSFORMERS_VERBOSITY="error")
    sys.modules["torch"] = None  # type: ignore[assignment]  # A scan's workers leave it out too.
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    wall, cpu = time.perf_counter(), time.process_time()
    with records.open("rb") as file:
        for number in count():
            if not (lines := list(islice(file, _BATCH))):
                break
            if number % usable_cores() == worker:
                tokenizer(
                    list(map(bytes.decode, lines)), add_special_tokens=False, return_attention_mask=False
                )
    return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    # Linux shares a busy machine out by session, and a scan's workers each have their own.
    with ProcessPoolExecutor(usable_cores(), initializer=os.setsid) as pool:
        shares = [pool.submit(encode_share, sys.argv[1], Path(sys.argv[2]), n) for n in range(usable_cores())]
        walls, cpus = zip(*(share.result() for share in shares), strict=True)
    print(max(walls), sum(cpus))
