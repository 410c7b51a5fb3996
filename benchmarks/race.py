"""Runs the engines of one cell in turn, each time in a fresh process."""

import functools
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.cells import CELLS, FAMILIES, MODELS, Cell
from benchmarks.corpora import DATA, corpus
from benchmarks.engines import ENGINES, OURS, REFERENCE, STOCK, SWAPPED
from benchmarks.environments import python_with
from benchmarks.harness import RunFailedError, in_fresh_process
from parity.errors import ParityError
from parity.models import resolve_model
from parity.storage import write_atomically

CONTENDER = 1.5
"""A peer that costs this many times the best peer's best is not run again."""
DECODED_RECORDS = 10_000


@dataclass
class Entry:
    """One engine's runs in one cell."""

    engine: str
    method: str
    version: str = ""
    costs: list[float] = field(default_factory=list)
    """The cost of each run, in seconds or in bytes of memory."""
    size: int = 0
    digest: str = ""
    failure: str = ""

    @property
    def is_ours(self) -> bool:
        return self.engine in (OURS, SWAPPED)


def _for_whole_documents(source: Path, split: str) -> bytes:
    """Returns a tokenizer.json that neither truncates nor pads, and has the named split, if any."""
    document = json.loads(source.read_bytes()) | {"truncation": None, "padding": None}
    if split:
        patterns = json.loads(Path(__file__).with_name("split-patterns.json").read_bytes())[split]
        steps = document["pre_tokenizer"]["pretokenizers"]
        steps[:1] = [steps[0] | {"pattern": {"Regex": pattern}} for pattern in patterns]
    return json.dumps(document, ensure_ascii=False).encode()


@functools.cache
def model_file(model: str) -> Path:
    folder = resolve_model(MODELS[model]).folder
    if model in FAMILIES:
        edited = DATA / model / "tokenizer.json"
        write_atomically(edited, _for_whole_documents(folder / "tokenizer.json", FAMILIES[model].split))
        return edited
    if not model.endswith("rebuilt"):
        return folder / "tokenizer.json"
    from transformers import AutoTokenizer

    rebuilt = DATA / model / "tokenizer.json"
    write_atomically(
        rebuilt, AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str(pretty=True).encode()
    )
    return rebuilt


@functools.cache
def _encoded_records(model: str) -> Path:
    from tokenizers import Tokenizer

    lines = corpus("records").read_text("utf-8").splitlines()[:DECODED_RECORDS]
    encodings = Tokenizer.from_file(str(model_file(model))).encode_batch_fast(lines, add_special_tokens=False)
    path = DATA / model / "ids.json"
    write_atomically(path, json.dumps([encoding.ids for encoding in encodings]).encode())
    return path


def entries(cell: Cell, model: str) -> list[Entry]:
    """Returns the engines that race in a cell, with the reference first.

    For a rebuilt model, engines that would only repeat their run on the written one are left out.
    """
    if model in FAMILIES:
        names = (REFERENCE, OURS, *FAMILIES[model].peers)
        return _with_each_method(names, cell.job) if cell in (CELLS["english"], CELLS["code"]) else []
    is_rebuilt = model.endswith("rebuilt")
    if is_rebuilt and (cell.in_transformers or cell.threads > 1 or not cell.has_peers):
        return []
    if cell.in_transformers:
        return [Entry(STOCK, cell.job), Entry(SWAPPED, cell.job)]
    if not cell.has_peers:
        return [Entry(OURS, cell.job)]
    unfit = [STOCK, SWAPPED, "nanotoken", "splintr", "sentencepiece" if model == "SmolLM3" else "tiktoken"]
    if is_rebuilt:
        unfit.append("sentencepiece")
    engines = {name: engine for name, engine in ENGINES.items() if name not in unfit}
    if cell.job in ("load", "memory"):
        return [Entry(name, cell.job) for name, engine in engines.items() if engine.reads_json]
    return _with_each_method(engines, cell.job)


def _with_each_method(engines: Iterable[str], job: str) -> list[Entry]:
    methods = (job, f"{job}_also")
    return [Entry(name, method) for name in engines for method in methods if hasattr(ENGINES[name], method)]


def _run(cell: Cell, model: str, entry: Entry) -> None:
    requirements = ENGINES[entry.engine].requirements
    python = python_with(entry.engine.replace(" ", "-"), *requirements) if requirements else sys.executable
    request = {
        "engine": entry.engine,
        "method": entry.method,
        "model": str(model_file(model)),
        "corpus": str(_encoded_records(model) if cell.job in ("decode", "stream") else corpus(cell.corpus)),
        "threads": cell.threads,
        "share": cell.share,
        "check": entry.is_ours or not entry.costs,
    }
    try:
        result = in_fresh_process(python, "benchmarks.measure", request, 300)
    except RunFailedError as error:
        entry.failure = str(error)
        return
    entry.costs.append(result["cost"])
    entry.version, entry.size, entry.digest = (
        result["version"],
        result["size"],
        result["digest"] or entry.digest,
    )


def run_round(cell: Cell, model: str, field: list[Entry]) -> None:
    """Adds one run to each entry that is still in the race. Stops if ours differs from the reference."""
    best = min((min(entry.costs) for entry in field if entry.costs and not entry.is_ours), default=0.0)
    for entry in field:
        is_out = entry.failure or (entry.costs and not entry.is_ours and min(entry.costs) > CONTENDER * best)
        if not is_out:
            _run(cell, model, entry)
        if entry.failure and (entry.is_ours or entry.engine in (REFERENCE, STOCK)):
            raise ParityError(f"{model}, {cell.title}: {entry.engine} failed: {entry.failure}")
        if entry.is_ours and entry.digest != field[0].digest:
            raise ParityError(f"{model}, {cell.title}: our result differs from that of {field[0].engine}.")
