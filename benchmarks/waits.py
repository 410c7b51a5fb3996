"""Times the commands that people wait for, each beside the least that its job needs."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from statistics import median

import click

from benchmarks.cells import MODELS
from benchmarks.corpora import DATA
from benchmarks.environments import ROOT
from benchmarks.estimate import Ratio
from benchmarks.pages import markdown_table, number
from benchmarks.scan_data import WORDS
from parity.backends.backend import QUIET
from parity.models import resolve_model
from parity.storage import CACHE_VARIABLE, write_atomically

CHATS = 10_000
_CACHE = DATA / "wait-cache"


@dataclass
class Wait:
    title: str
    command: list[str]
    exit_code: int
    floor_title: str
    floor: list[str]
    target: float
    keeps_cache: bool = False
    """It finds what the command before it has cached. Any other starts with an empty cache."""
    seconds: list[float] = field(default_factory=list)
    floor_seconds: list[float] = field(default_factory=list)


def _chats() -> str:
    """Writes seeded chats of one to three exchanges, half of them with a system message."""
    rng, words, path = random.Random(1), WORDS.split(), DATA / "chats.jsonl"

    def message(role: str) -> dict[str, str]:
        return {"role": role, "content": " ".join(rng.choices(words, k=rng.randrange(8, 60))).capitalize()}

    def chat() -> str:
        roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randrange(1, 4)
        return json.dumps({"messages": list(map(message, roles))}) + "\n"

    write_atomically(path, "".join(chat() for _ in range(CHATS)).encode())
    return str(path)


def _with_a_merge_moved(model: str) -> str:
    copy = DATA / "one-merge-moved"
    shutil.copytree(model, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tokenizer = json.loads((copy / "tokenizer.json").read_bytes())
    merges = tokenizer["model"]["merges"]
    # A merge of two letters is one that really fires.
    rank = next(rank for rank in range(300, len(merges)) if len("".join(merges[rank])) == 2)
    merges.append(merges.pop(rank))
    write_atomically(copy / "tokenizer.json", json.dumps(tokenizer, ensure_ascii=False).encode())
    return str(copy)


def waits() -> dict[str, Wait]:
    models = [str(resolve_model(MODELS[name]).folder) for name in ("SmolLM3", "TinyLlama", "Mistral")]
    model, chats, moved = models[0], _chats(), _with_a_merge_moved(models[0])
    report = str(DATA / "wait" / "report.json")
    saving = ["--report", report, "--repro-dir", str(DATA / "wait")]
    return {
        "check": Wait(
            "`parity check MODEL`, the first time",
            ["parity", "check", model, *saving],
            0,
            "import vLLM and load the tokenizer",
            ["load_in_vllm", model],
            2.75,
        ),
        "repeat": Wait(
            "The same again",
            ["parity", "check", model, *saving],
            0,
            "the same",
            ["load_in_vllm", model],
            0.3,
            keeps_cache=True,
        ),
        "suites": Wait(
            "`make parity`",
            ["pytest", "--parity", "-n", "auto", "-q", "suites", "--parity-report", report],
            0,
            "the same, with three tokenizers",
            ["load_in_vllm", *models],
            3.3,
        ),
        "diff": Wait(
            "`parity diff`, one merge moved",
            ["parity", "diff", model, moved, *saving],
            1,
            "import transformers and load both",
            ["load_in_transformers", model, moved],
            1.25,
        ),
        "chats": Wait(
            f"`parity check --chats`, {CHATS:,} chats, `--backend rust`",
            ["parity", "check", model, "--chats", chats, "--backend", "rust", *saving],
            0,
            "transformers renders and encodes them once",
            ["render_and_encode", model, chats],
            2,
        ),
    }


def _seconds(command: list[str], exit_code: int) -> float:
    environment = os.environ | QUIET | {CACHE_VARIABLE: str(_CACHE)}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    if done.returncode != exit_code:
        output = (done.stdout + done.stderr)[-2_000:]
        raise click.ClickException(f"`{' '.join(command)}` exited with {done.returncode}:\n{output}")
    return time.perf_counter() - start


def time_waits(rounds: int) -> str:
    """Returns the table. Each command and its floor take turns."""
    chosen = list(waits().values())
    for wait in chosen * rounds:
        if not wait.keeps_cache:
            shutil.rmtree(_CACHE, ignore_errors=True)
        wait.floor_seconds.append(_seconds(["benchmarks.floors", *wait.floor], 0))
        wait.seconds.append(_seconds(wait.command, wait.exit_code))
    rows = []
    for wait in chosen:
        ratio = Ratio.of(wait.seconds, wait.floor_seconds)
        verdict = f"{wait.target:g}× " + ("met" if ratio.value <= wait.target else "**short**")
        floor = f"{number(median(wait.floor_seconds))}: {wait.floor_title}"
        rows.append([wait.title, number(median(wait.seconds)), floor, *ratio.cells(), verdict])
    return markdown_table(["Command", "Seconds", "Floor", "Ratio", "Spread", "At most"], *rows) + "\n"
