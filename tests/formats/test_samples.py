"""What users stored with a release opens whole in every later one. Never edit a sample: add one."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

import parity
from parity.gate import project_policy
from parity.report import read_report
from parity.run import read_suite_file
from parity.run.baseline.snapshot_file import read_snapshot
from parity.run.repro_file import read_repro
from tests.release.conftest import workspace as workspace
from tests.release.record_samples import REPROS
from tests.release.setups import LAST_RELEASE

HERE = Path(__file__).parent
LAST = HERE / LAST_RELEASE.name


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
    # One row leaves its stop token untrained, and another is a plain completion.
    causes = {each.cause for each in report.findings if each.id in report.models[0].places}
    assert causes == {"loss-mask", "template-source"}


@pytest.mark.parametrize(
    "path", [LAST / "report.json", *sorted(LAST_RELEASE.glob("*.json"))], ids=lambda each: each.stem
)
def test_a_report_of_the_last_release(path):
    assert holds(as_json(read_report(path)), json.loads(path.read_text()))


def test_a_waived_report_of_the_last_release_passes_the_gate(workspace, run_cli):
    gate = ("gate", LAST / "report.json", "--model", "added-token", "--require", "hf,rust,baseline")
    gate += ("--without=trained",)
    shutil.copy(LAST / "project.toml", "pyproject.toml")
    done = run_cli(*gate)
    assert done.exit_code == 0, done.stdout
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text().replace("2099", "2020"))
    assert run_cli(*gate).exit_code == 1


@pytest.mark.parametrize("kind", REPROS)
def test_a_repro_file_of_the_last_release_still_shows_its_fault(workspace, run_cli, kind):
    path = LAST / f"repro-{kind}.json"
    assert holds(as_json(read_repro(path)), json.loads(path.read_text()))
    done = run_cli("repro", path)
    assert done.exit_code == 1, done.output


@pytest.mark.parametrize("rows", ["trained", "withheld"])
def test_a_snapshot_of_the_last_release(workspace, check, rows):
    path = LAST / f"snapshot-{rows}.jsonl"
    snapshot, stored = read_snapshot(path), path.read_text().split("\n")[:-2]
    assert holds(as_json([snapshot.header, *snapshot.lines]), list(map(json.loads, stored)))
    assert not any(each.blocks for each in check("model", suites=[], against=str(path)).findings)
    assert check("template", suites=[], against=str(path)).verdict != "pass"


def test_the_waivers_of_the_last_release(workspace):
    shutil.copy(LAST / "project.toml", "pyproject.toml")
    for policy, stored in (
        (project_policy(workspace), tomllib.loads((LAST / "project.toml").read_text())["tool"]["parity"]),
        (read_suite_file(LAST / "suite.toml"), tomllib.loads((LAST / "suite.toml").read_text())),
    ):
        assert len(stored["waivers"]) > 4 and holds(as_json(policy.waivers), as_json(stored["waivers"]))
