"""Whole logs through `scan`, which must tell their kind by itself."""

import json
from pathlib import Path

import pytest

from parity.report.files import read_report
from tests.findings import errors
from tests.logs.verdicts import write

INPUTS = Path(__file__).with_name("inputs")


@pytest.fixture
def scan(run_cli, model_folder):
    def run(path, *flags, backend="rust"):
        done = run_cli(
            "scan", model_folder("smollm2"), path, "--backend", backend, *flags, "--report", "out.json"
        )
        assert "--as trained" not in done.output
        return read_report(Path("out.json"))

    return run


def counts_of(report, backend="hf"):
    (counts,) = (each.counts for each in report.models[0].cells if each.data and each.backend == backend)
    assert counts.adds_up
    return counts.agreed, counts.differed, sum(counts.apart.values())


@pytest.mark.parametrize(
    ("name", "causes", "counts"),
    [
        ("sound.jsonl", set(), (4, 0, 0)),
        ("sound-with-rejected.jsonl", set(), (4, 0, 2)),
        ("sound-rollouts-in-groups.jsonl", set(), (4, 0, 2)),
        ("text-lost.jsonl", {"output-parser"}, (0, 4, 0)),
        ("wrong-prompt-after-keep-alive.jsonl", {"template-renderer"}, (3, 1, 0)),
        ("broken-rollouts-newest-first.jsonl", {"turn-drift"}, (4, 2, 3)),
        ("rollout-shards", {"turn-drift"}, (2, 2, 2)),
        ("joined-rollout-lost-end-of-turn.jsonl", {"loss-mask"}, (0, 2, 0)),
    ],
)
def test_each_row_is_accounted_for(scan, name, causes, counts):
    report = scan(INPUTS / name)
    assert ({each.cause for each in errors(report)}, counts_of(report)) == (causes, counts)
    assert report.verdict == ("fail" if causes else "pass")


def test_rejected_requests_are_not_sent_to_vllm(scan, needs_vllm):
    report = scan(INPUTS / "sound-with-rejected.jsonl", backend="vllm")
    assert (report.verdict, counts_of(report, "vllm")) == ("pass", (4, 0, 2))


def test_bodies_as_strings_after_health_checks(scan, run_cli, model_folder):
    row = json.loads((INPUTS / "sound.jsonl").read_text().splitlines()[0])
    row["response"]["prompt_token_ids"].pop()
    health = [{"path": "/health", "status": 200}] * 3000
    path = write(Path("log.jsonl"), [*health, {key: json.dumps(each) for key, each in row.items()}])
    report = scan(path)
    assert (report.verdict, counts_of(report)) == ("fail", (0, 1, 3000))
    done = run_cli("check", model_folder("smollm2"), "--table", path, "--backend", "rust")
    assert done.exit_code == 2 and "--requests" in done.stderr
    assert scan(write(path, health), "--as", "requests").verdict == "incomplete"
