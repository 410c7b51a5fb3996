"""A report means the same from any working directory, and in a folder whose path has a space."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

CHECK = ("check", "out/model", "--backend=rust", "--suite=added-tokens")


@pytest.fixture
def project(parity_cli, fine_tune, tiny_model, tmp_path, monkeypatch):
    root = tmp_path / "my project"
    shutil.copytree(fine_tune.path, root / "out" / "model")
    shutil.copytree(tiny_model, root / "base")
    (root / "reports").mkdir()
    (root / "pyproject.toml").touch()
    monkeypatch.chdir(root)
    assert parity_cli(*CHECK, "--base=base", "--report=reports/r.json").exit_code == 1
    return root


def test_accept_and_fix_find_the_runs_paths(parity_cli, project, monkeypatch):
    monkeypatch.chdir("reports")
    assert parity_cli("fix", "r.json", "--model=../out/model", "-o", "copy").exit_code == 1
    assert parity_cli("accept", "r.json", "--reason=meant").exit_code == 0
    waivers = tomllib.loads((project / "pyproject.toml").read_text())["tool"]["parity"]["waivers"]
    assert {each["model"] for each in waivers} == {"out/model"}


def test_a_withdrawn_waiver_blocks_after_the_project_has_moved(parity_cli, project, monkeypatch):
    assert parity_cli("accept", "reports/r.json", "--reason=meant").exit_code == 0
    assert parity_cli(*CHECK, "--base=base", "--report=r.json").exit_code == 0
    assert "my project" not in Path("r.json").read_text()
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    Path("pyproject.toml").write_text("")
    assert "was taken out" in parity_cli("gate", "r.json", "--model=out/model").stdout


def test_tokens_that_differ_from_the_trainings_own_need_their_id(parity_cli, project):
    report = json.loads(Path("reports/r.json").read_text())
    report["models"][0]["baseline"] |= {"kind": "snapshot", "origin": "callback"}
    Path("reports/r.json").write_text(json.dumps(report))
    (tokens,) = (each["id"] for each in report["findings"] if each["cause"] == "added-token-drift")
    assert f"left {tokens}" in parity_cli("accept", "reports/r.json", "--reason=meant").stdout
