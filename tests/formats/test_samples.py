"""What users stored with a release opens whole in every later one. Never edit a sample: add one."""

import json
from pathlib import Path

import msgspec

import parity
from parity.report import read_report
from parity.run import read_suite_file
from parity.run.baseline.snapshot_file import read_snapshot
from parity.run.repro_file import read_repro

HERE = Path(__file__).parent


def holds(loaded, stored):
    """Everything that was stored is still there. A later release may add to it."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_report_1():
    assert holds(
        as_json(read_report(HERE / "report-1.json")), json.loads((HERE / "report-1.json").read_text())
    )


def test_repro_1(command, model_folder):
    assert holds(as_json(read_repro(HERE / "repro-1.json")), json.loads((HERE / "repro-1.json").read_text()))
    assert command("repro", HERE / "repro-1.json", "--model", model_folder("tinyllama")).returncode == 1


def test_snapshot_1(check):
    snapshot, stored = (
        read_snapshot(HERE / "snapshot-1.jsonl"),
        (HERE / "snapshot-1.jsonl").read_text().split("\n")[:-2],
    )
    assert holds(as_json([snapshot.header, *snapshot.lines]), list(map(json.loads, stored)))
    assert check(HERE / "artifact-1", suites=[], against=str(HERE / "snapshot-1.jsonl")).verdict == "pass"


def test_artifact_1():
    artifact = parity.load_artifact(HERE / "artifact-1")
    assert artifact.tokenizer.decode(artifact.tokenizer.encode("high tide")) == "high tide"
    assert artifact.profile.eos_token == "<|end|>"


def test_suite_file_1():
    target = read_suite_file(HERE / "suite-1.toml")
    assert (target.depth, target.seed, target.promote, target.waivers[0].reason) == (
        "full",
        7,
        ["lossy-bytes"],
        "trained so",
    )
    assert list(target.own_suites) == ["table:visits", "texts:notes", "chats:support"]
    assert Path(target.tables[0].sources[0]).resolve() == HERE / "visits.csv"


def test_snapshot_2(check, tiny_model):
    path = HERE / "snapshot-2.jsonl"
    snapshot, stored = read_snapshot(path), path.read_text().split("\n")[:-2]
    assert holds(as_json([snapshot.header, *snapshot.lines]), list(map(json.loads, stored)))
    report = check(tiny_model, suites=[], backends=[], against=str(path))
    assert [(each.rows, each.withheld) for each in report.models[0].trained] == [(3, 0), (3, 3)]
    assert {each.cause for each in report.findings if each.id in report.models[0].places} == {"loss-mask"}
