"""TinyLlama and Mistral as the hub lays them out, with configs and with Mistral's own files."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from parity.run import Runner, RunOptions, read_suite_file
from tests.findings import only_error
from tests.hub_layout import MISTRAL, TINYLLAMA, hub_layout

SUITES = Path(__file__).parents[2] / "suites"
pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]


@pytest.mark.parametrize(("name", "hub_id"), [("tinyllama", TINYLLAMA), ("mistral", MISTRAL)])
def test_the_suite_files_pass(pool, model_folder, tmp_path, name, hub_id):
    folder = hub_layout(hub_id, model_folder(name), tmp_path / hub_id)
    target, runner = read_suite_file(SUITES / f"{name}.parity.toml"), Runner(RunOptions(), pool)
    runner.add(replace(target, model=str(folder), backends=["vllm"], suites=["chat", "invariants"]))
    runner.run(runner.jobs())
    report = runner.report()
    assert report.verdict == "pass", (report.not_run, [each.summary for each in report.findings])


def test_auto_mode_leaves_transformers_for_mistral(check, model_folder, tmp_path):
    folder = hub_layout(MISTRAL, model_folder("mistral"), tmp_path / MISTRAL)
    assert only_error(check(folder, backends=["vllm"], suites=["tabular"])).cause == "loader-routing"
