"""Times a long agent's chat through vLLM's request layer, on each tokenizer that vLLM can serve with.

`python -m benchmarks.agent_chat REQUEST` times one of them, and prints its result as JSON.
"""

import json
import os
import sys
import time
from importlib import import_module
from statistics import median
from typing import Any

from benchmarks.cells import MODELS
from benchmarks.corpora import corpus
from benchmarks.estimate import Ratio
from benchmarks.harness import RunFailedError, in_fresh_process
from benchmarks.pages import markdown_table, number
from parity.backends import LoadOptions
from parity.backends.backend import QUIET
from parity.backends.pool import describe_for_worker
from parity.backends.table import BUILT_IN
from parity.errors import ParityError
from parity.models import resolve_model
from parity.storage import digest

MESSAGES, MESSAGE_CHARACTERS, REQUESTS, TARGET = 200, 4_000, 10, 30
STOCK, OURS, FASTOKENS = "stock", "`--tokenizer-mode parity`", "`VLLM_USE_FASTOKENS=1`"
ENGINES = {STOCK: "vllm", OURS: "vllm+rust", "`vllm-rs`, over HTTP": "vllm-rs", FASTOKENS: "vllm"}
_ROOM = ("--hf-overrides", '{"max_position_embeddings": 400000}', "--max-model-len", "400000")


def _conversation(number: int) -> list[dict[str, str]]:
    """Returns a chat in which both sides paste code. Chats of different numbers share none."""
    code = corpus("code").read_text("utf-8")[number * MESSAGES * MESSAGE_CHARACTERS :]
    return [
        {
            "role": ("assistant", "user")[at % 2],
            "content": code[at * MESSAGE_CHARACTERS :][:MESSAGE_CHARACTERS],
        }
        for at in range(1, MESSAGES)
    ]


def measure(engine: str, threads: int) -> dict[str, Any]:
    os.environ.update(QUIET, VLLM_USE_FASTOKENS=str(int(engine == FASTOKENS)))
    module, _, name = BUILT_IN[ENGINES[engine]].adapter.partition(":")
    model = describe_for_worker(resolve_model(MODELS["SmolLM3"]), LoadOptions(serve_args=_ROOM))
    server = getattr(import_module(module, "parity.backends.worker"), name)(model)
    client = server.chats["render"] if isinstance(server.chats, dict) else server.chats
    case = {"add_generation_prompt": True, "continue_final_message": False, "template_kwargs": {}}

    def timed(messages: list[dict[str, str]]) -> tuple[float, list[int]]:
        start = time.perf_counter()
        ids = client.send({**case, "tools": None, "template": None, "messages": messages}).ids
        return time.perf_counter() - start, ids

    import_module("vllm.utils.gc_utils").freeze_gc_heap()  # As vLLM's server does once it has started.
    try:
        timed([{"role": "user", "content": "Hello, world!"}])
        cold, ids = timed(_conversation(0))
        growing = _conversation(1)
        turns = [timed(growing[: MESSAGES * step // REQUESTS - 1])[0] for step in range(1, REQUESTS + 1)]
    finally:
        server.close()
    return {"first": cold, "turns": sum(turns) / REQUESTS, "tokens": len(ids), "digest": digest(ids)}


def race_agent_chat(rounds: int) -> str:
    """Returns the table. It stops if our IDs differ from stock vLLM's."""
    runs: dict[str, list[dict[str, Any]]] = {engine: [] for engine in ENGINES}
    failures: dict[str, str] = {}
    for engine in (engine for _ in range(rounds) for engine in ENGINES if engine not in failures):
        try:
            request = {"engine": engine, "threads": 2}
            runs[engine].append(in_fresh_process(sys.executable, __name__, request, 600))
        except RunFailedError as error:
            if engine in (STOCK, OURS):
                raise ParityError(f"The long chat failed on {engine}: {error}") from None
            failures[engine] = str(error)
    stock = runs[STOCK][0]
    if any(run["digest"] != stock["digest"] for run in runs[OURS]):
        raise ParityError("Our IDs of the long chat differ from stock vLLM's.")
    rows = []
    for engine in (each for each in ENGINES if each not in failures):
        row = [engine + ("" if runs[engine][0]["digest"] == stock["digest"] else " (other IDs)")]
        for cell in ("first", "turns"):
            seconds, of_stock = ([run[cell] for run in runs[each]] for each in (engine, STOCK))
            ratio = Ratio.of(of_stock, seconds)
            row += [number(median(seconds) * 1e3), *(["", ""] if engine == STOCK else ratio.cells())]
            if (engine, cell) == (OURS, "first"):
                row[-2] += f", {TARGET}× " + ("met" if ratio.value >= TARGET else "**short**")
        rows.append(row)
    first = f"First request of {stock['tokens']:,} tokens, ms"
    head = ["Tokenizer", first, "Ratio", "Spread", "Turn by turn, ms a request", "Ratio", "Spread"]
    not_run = "".join(f"\nNot run: {engine}: `{why[:200]}`\n" for engine, why in failures.items())
    return f"{markdown_table(head, *rows)}\n{not_run}"


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))), flush=True)
    os._exit(0)
