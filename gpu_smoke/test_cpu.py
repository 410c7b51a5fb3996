"""Tests `parity smoke` on a real engine with no GPU. It runs only with `make cpu-smoke`."""

import os

import pytest

from conftest import HUB_IDS, SMALL_MODELS
from gpu_smoke.smoke_command import REPORTS, smoke
from parity.gate import Policy, judge
from tests.findings import errors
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


def test_serve_flags_reach_the_engine_and_its_chat_route(model_folder, tmp_path):
    (template := tmp_path / "other.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    flags = f"--dtype float32 --chat-template {template} --port 1 --api-key hush"
    report, cells = smoke(
        "flags-cpu", model_folder("tiny"), *ON_CPU, "--dummy-weights", "--serve-args", flags
    )
    assert report.models[0].hardware.dtype == "float32"
    assert [cell.suite for cell in cells if cell.status != "pass"] == ["smoke:chat"]
    (error,) = errors(report)
    assert error.cause == "template-source" and error.proof
    assert "hush" not in (REPORTS / "flags-cpu" / "engine.log").read_text()


def test_an_engine_that_fails_leaves_its_cause_and_its_log(model_folder):
    flags = "--kv-cache-memory-bytes 1"
    report, _ = smoke("failing-cpu", model_folder("tiny"), *ON_CPU, "--dummy-weights", "--serve-args", flags)
    log, reason = REPORTS / "failing-cpu" / "engine.log", report.not_run[0].reason
    assert report.verdict == "incomplete" and "memory" in reason and "cache" in reason and str(log) in reason
    assert "Traceback" in log.read_text()
