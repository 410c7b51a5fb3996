"""Lists the cells of the benchmark: the job that each measures, and the ratio that it aims at."""

from dataclasses import dataclass
from typing import Literal

MODELS = {
    "TinyLlama": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
    "TinyLlama, rebuilt": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
    "Mistral": "mistralai/Mistral-7B-Instruct-v0.3",
    "Mistral, rebuilt": "mistralai/Mistral-7B-Instruct-v0.3",
    "SmolLM3": "HuggingFaceTB/SmolLM3-3B",
}
"""The models by name. A "rebuilt" one uses the pipeline that transformers makes of its tokenizer.json."""


@dataclass(frozen=True)
class Family:
    """A tokenizer that races on two documents alone, against the peers that are fastest on its kind."""

    source: str
    peers: tuple[str, ...]
    target: float
    split: str = ""
    """The entry of `split-patterns.json` that takes the place of the source's own pattern."""


FAMILIES = {
    **{
        f"SmolLM3, split as {split}": Family(MODELS["SmolLM3"], ("fastokens", "gigatoken"), 1.3, split)
        for split in ("o200k", "qwen3.5", "deepseek-v3")
    },
    "MiniLM (WordPiece)": Family("sentence-transformers/all-MiniLM-L6-v2", ("nanotoken",), 1.5),
    "T5 (Unigram)": Family("google-t5/t5-small", ("splintr",), 2),
    "Multilingual MiniLM (Unigram)": Family(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ("splintr",), 2
    ),
}
MODELS |= {name: family.source for name, family in FAMILIES.items()}

Unit = Literal["MB/s", "µs a call", "ns a token", "ms", "MB"]


@dataclass(frozen=True)
class Cell:
    title: str
    job: str
    corpus: str
    unit: Unit
    targets: tuple[float, float] | None = None
    """The least ratio to the best peer, for byte-fallback models and for byte-level ones."""
    threads: int = 1
    share: float = 1.0
    """The share of the corpus that this cell uses."""
    has_peers: bool = True
    in_transformers: bool = False
    """Whether a swapped tokenizer races a stock one, in place of the libraries."""

    def target(self, model: str) -> float | None:
        if model in FAMILIES:
            return FAMILIES[model].target
        return self.targets and self.targets[model == "SmolLM3"]

    def figure(self, cost: float, size: int) -> float:
        if self.unit == "MB/s":
            return size / cost / 1e6
        return cost * {"µs a call": 1e6 / size, "ns a token": 1e9 / size, "ms": 1e3, "MB": 1e-6}[self.unit]


CELLS = {
    "lists": Cell("JSONL records to lists", "lists", "records", "MB/s", (3, 2)),
    "flat": Cell("JSONL records to a flat buffer", "flat", "records", "MB/s", (2, 2)),
    "english": Cell("English document", "document", "english", "MB/s", (2, 1.3)),
    "code": Cell("Code document", "document", "code", "MB/s", (2, 1.3)),
    "chinese": Cell("Chinese document", "document", "chinese", "MB/s", (2, 1.3)),
    "single": Cell("One record, one call", "single", "records", "µs a call", (2, 1.25)),
    "decode": Cell("Batch decode", "decode", "records", "ns a token", (1.5, 1.5)),
    "stream": Cell("Streaming decode", "stream", "records", "ns a token", (8, 2)),
    "load": Cell("Load tokenizer.json", "load", "records", "ms", (2, 2)),
    "memory": Cell("Memory after load", "memory", "records", "MB", (1, 1)),
    "letter": Cell("1 MB of one letter", "document", "letter", "ms", (1, 1)),
    "spaces": Cell("1 MB of spaces", "document", "spaces", "ms", (1, 1)),
    "random": Cell("1 MB of random letters", "document", "random", "ms", (1, 1)),
    "call": Cell(
        "tokenizer(records) in transformers",
        "call",
        "records",
        "MB/s",
        (5, 5),
        share=1 / 3,
        in_transformers=True,
    ),
    "offsets": Cell(
        "tokenizer(records) with offsets",
        "offsets",
        "records",
        "MB/s",
        (5, 5),
        share=1 / 3,
        in_transformers=True,
    ),
    "call-single": Cell(
        "tokenizer(record) in transformers",
        "single",
        "records",
        "µs a call",
        (1, 1),
        share=0.1,
        in_transformers=True,
    ),
    "call-stream": Cell(
        "Streaming decode as vLLM calls it",
        "stream",
        "records",
        "ns a token",
        (1, 1),
        share=0.2,
        in_transformers=True,
    ),
    "lists-2": Cell("JSONL records to lists, two threads", "lists", "records", "MB/s", threads=2),
    "flat-2": Cell("JSONL records to a flat buffer, two threads", "flat", "records", "MB/s", threads=2),
    "english-2": Cell("English document, two threads", "document", "english", "MB/s", threads=2),
    "call-2": Cell(
        "tokenizer(records) in transformers, two threads",
        "call",
        "records",
        "MB/s",
        (5, 5),
        threads=2,
        share=1 / 3,
        in_transformers=True,
    ),
}
CELLS |= {
    "letter10": Cell("10 MB of one letter", "document", "letter10", "ms", has_peers=False),
    "spaces10": Cell("10 MB of spaces", "document", "spaces10", "ms", has_peers=False),
}
CELLS |= {
    f"{name}-tenth": Cell(
        CELLS[name].title, CELLS[name].job, CELLS[name].corpus, "ms", share=0.1, has_peers=False
    )
    for name in ("flat", "english", "letter", "letter10", "spaces", "spaces10", "random")
}
