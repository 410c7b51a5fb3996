"""TinyLlama and Mistral as the hub lays them out, with configs and with Mistral's own files."""

import dataclasses
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from parity.backends import LoadOptions, Pool
from parity.models import resolve_model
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


def test_auto_mode_does_not_depend_on_the_hubs_list_of_files(model_folder, tmp_path, monkeypatch):
    """vLLM takes a list that failed for an empty one. The wrong tokenizer's answers would then be cached."""
    folder, commit = hub_layout(MISTRAL, model_folder("mistral"), tmp_path / MISTRAL), "a" * 40
    model = dataclasses.replace(resolve_model(folder.path), name=MISTRAL, hub_id=MISTRAL, revision=commit)
    (folder / "consolidated.safetensors").unlink()  # Weights are only listed.
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as failing_hub, Pool() as pool:
        threading.Thread(target=failing_hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{failing_hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        try:
            for flags in ((), ("--revision", commit), ("--revision", "main")):
                assert pool.load("vllm", model, LoadOptions(serve_args=flags)).info.mode == "mistral"
        finally:
            failing_hub.shutdown()
