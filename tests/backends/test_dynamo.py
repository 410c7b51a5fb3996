"""A real Dynamo front end on loopback. It runs only with `make dynamo`."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from parity.backends.worker.http_client import Client
from tests.findings import errors
from tests.servers import running

PACKAGES = os.environ.get("PARITY_DYNAMO")
pytestmark = pytest.mark.skipif(not PACKAGES, reason="not run: it needs the Dynamo of `make dynamo`")
MODELS = ("tinyllama", "smollm3")
# By default each of these is every address of the machine.
HOSTS = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 2048}


@pytest.fixture(scope="module")
def url(model_folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("dynamo")
    environment = dict.fromkeys(HOSTS, "127.0.0.1") | {
        "PYTHONPATH": str(Path(PACKAGES).resolve()),
        "DYN_FILE_KV": str(scratch / "discovery"),
        "DYN_EVENT_PLANE": "zmq",
        "DYN_LOG": "info,dynamo_runtime=warn",
        "HF_HUB_OFFLINE": "1",
        "HOME": str(scratch),
    }
    command = [
        sys.executable,
        "-m",
        "dynamo.frontend",
        "--discovery-backend",
        "file",
        "--http-host",
        "127.0.0.1",
    ]
    with ExitStack() as stack:
        front_end = running(command, scratch / "log", "Starting HTTP", "--http-port", **environment)
        address, _ = stack.enter_context(front_end)
        for name in MODELS:
            folder = Path(shutil.copytree(model_folder(name), scratch / name, copy_function=shutil.copyfile))
            if not (folder / "config.json").exists():
                folder.chmod(0o755)
                (folder / "config.json").write_text(json.dumps(CONFIG | {"eos_token_id": 2}))
            script = Path(__file__).parents[1] / "dynamo_worker.py"
            worker = subprocess.Popen(
                [sys.executable, "-P", script, folder, name],
                env=os.environ | environment,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(worker)
            stack.callback(worker.kill)
        deadline = time.monotonic() + 120
        while len(Client(address, use_key=False).model_cards) < len(MODELS):
            assert time.monotonic() < deadline, (scratch / "log").read_text()
            time.sleep(0.5)
        yield address


@pytest.fixture
def served(check, model_folder, url):
    def run(name, **target):
        return check(
            model_folder(name), backends=[url], served_model_name=name, **{"generate": True} | target
        )

    return run


def test_without_generation_nothing_is_compared(served):
    report = served("smollm3", generate=False, suites=["chat"])
    assert report.verdict == "incomplete" and "Dynamo" in report.not_run[0].reason
    assert "--generate" in report.not_run[0].reason


def test_tinyllama_loses_bos_and_gains_a_prefix(served):
    report = served("tinyllama", suites=["chat", "tabular"])
    assert {each.cause for each in errors(report)} == {"bos-eos-count", "class-rebuilds-pipeline"}
    assert report.verdict == "fail" and all(each.proven for each in errors(report))


def test_smollm3_passes_and_its_tools_are_named(served):
    report = served("smollm3")
    assert (errors(report), report.not_run) == ([], [])
    assert "dynamo" in report.models[0].backends[1].versions
    assert any(each.proven and "Dynamo prints a tool as JSON" in each.summary for each in report.findings)
    assert any(each.proven and "an empty one, as its last key" in each.summary for each in report.findings)
