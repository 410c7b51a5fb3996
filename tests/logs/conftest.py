import json
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from parity.report.files import read_report
from tests.logs import verdicts
from tests.servers import stock_templates


@pytest.fixture(scope="session")
def tokenizer(model_folder):
    from transformers import AutoTokenizer  # `--quick` must set the hub's client up first.

    return AutoTokenizer.from_pretrained(model_folder("smollm2"))


@pytest.fixture(params=["check", "scan"])
def judge(request, run_cli, model_folder):
    """Writes rows as JSONL, runs `check` or `scan` on them, and returns the report."""

    def run(kind, rows, *flags, model=None):
        Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = ["log.jsonl"] if request.param == "scan" and kind else [f"--{kind}", "log.jsonl"]
        only = ["--suite", "streaming"] if request.param == "check" else []
        arguments = [model or model_folder("smollm2"), *data, *only, "--backend", "rust", *flags]
        done = run_cli(request.param, *arguments, "--report", "report.json")
        report = read_report(Path("report.json"))
        assert done.exit_code == {"pass": 0, "fail": 1, "incomplete": 3}[report.verdict]
        return report

    return run


@pytest.fixture
def inspected(pool, model_folder):
    return verdicts.inspect(pool, model_folder("smollm2"))


@pytest.fixture
def completing(inspected):
    """The same model, served with no chat template, so that any IDs may stand between two samples."""
    return replace(inspected, use=structs.replace(inspected.use, served_as="completions"))


@pytest.fixture(scope="module")
def loaded(_workers, model_folder):
    """Gives a model by its short name. Unlike `pool`, it does not make the workers forget it afterwards."""
    return lambda name: verdicts.inspect(_workers, model_folder(name))


@pytest.fixture
def with_tools(copy_of):
    return copy_of("smollm2").set_template(stock_templates()["qwen2_5"].read_text())


@pytest.fixture
def states(inspected, tmp_path):
    """Writes each list of rows as a shard, and returns the state of each row."""

    def run(kind, *shards, model=inspected):
        paths = [verdicts.write(tmp_path / f"{number}.jsonl", rows) for number, rows in enumerate(shards)]
        return verdicts.states(model, kind, *paths, chunk_bytes=1 << 12)

    return run
