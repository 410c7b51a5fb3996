"""Tests `parity smoke` on a real engine with no GPU. It runs only with `make cpu-smoke`."""

import os

import pytest

from conftest import HUB_IDS, SMALL_MODELS
from gpu_smoke.smoke_command import smoke
from parity.gate import Policy, judge
from tests.folders import Folder

PYTHON = os.environ.get("PARITY_CPU_ENGINE")
ON_CPU = ("--device", "cpu", "--engine-python", PYTHON, "--suite", "tabular")
pytestmark = pytest.mark.skipif(PYTHON is None, reason="not run: it needs the CPU engine of `make cpu-smoke`")


def test_with_real_weights():
    model = SMALL_MODELS["smollm2"]
    report, cells = smoke("smollm2-cpu", model, *ON_CPU)
    assert report.verdict == "pass" and all(cell.operations["generate"] for cell in cells)
    assert any("ran on CPU" in reason.text for reason in judge(report, model, ["gpu"], Policy()).reasons)


@pytest.mark.parametrize("name", HUB_IDS)
def test_with_dummy_weights(name, model_folder):
    report, cells = smoke(f"{name}-cpu", model_folder(name), *ON_CPU, "--dummy-weights")
    assert report.verdict == "pass" and all(cell.operations["generate"] for cell in cells)


def test_a_damaged_tokenizer_stops_the_run_before_generation(model_folder, tmp_path):
    damaged = Folder(model_folder("smollm2"), tmp_path)
    with damaged.editing() as document:
        vocab = document["model"]["vocab"]
        vocab["Ġdataset"], vocab["Ġcolumns"] = vocab["Ġcolumns"], vocab["Ġdataset"]
    report, cells = smoke("damaged-cpu", SMALL_MODELS["smollm2"], *ON_CPU, "--served-tokenizer", damaged)
    assert report.verdict == "fail" and report.findings[0].cause == "wrong-tokenizer-served"
    assert not any("generate" in cell.operations for cell in cells)
