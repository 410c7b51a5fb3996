import json
import os
import subprocess
import sys

import pytest

from parity.callback.recorder import record_job
from parity.gate import Policy, judge
from tests.callback.outputs import REQUIRED, ROOT, SNAPSHOT, on_the_training_machine, read

NO_CHATS = [
    "padded beforehand",
    "tokenizing collator",
    "texts",
    "truncated texts",
    "completions",
    "a prompt of its own",
    "prompt ends in a space",
    "redacted fault",
    "pad is EOS",
    "DPO on texts",
    "Reward on texts",
]


@pytest.fixture(scope="session")
def trainings(tmp_path_factory, model_folder):
    root, models, missing = tmp_path_factory.mktemp("trainings"), {}, []
    for name in ("tiny", "smollm2", "mistral", "tinyllama"):
        try:
            models[name] = str(model_folder(name))
        except pytest.skip.Exception as reason:
            missing.append(str(reason))
    (root / "missing.txt").write_text(" ".join(missing))
    environment = {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(root / "cache"),
        "DISABLE_VERSION_CHECK": "1",
        "PYTHONPATH": str(ROOT / ".envs" / "llamafactory"),
    }
    command = [sys.executable, "-m", "tests.callback.trainings", str(root), json.dumps(models)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return root


@pytest.fixture
def trained(trainings, pool):
    """Returns a training's output folder, with its snapshot."""

    def find(name):
        out = trainings / name
        if not out.exists():
            missing = (trainings / "missing.txt").read_text()
            pytest.skip(missing or ".envs/llamafactory is missing. `make test` creates it")
        if not (out / SNAPSHOT).exists():
            with on_the_training_machine(out):
                record_job(out / "job", pool, suites=["chat", "edge"])
        assert all(each.startswith("ParityCallback found") for each in read(out, "warnings"))
        return out

    return find


@pytest.fixture
def release(trained, check):
    """Checks a folder against a training's snapshot, and returns the report and the gate's reasons."""

    def run(name, model=None):
        out = trained(name)
        model = str(model or out / "model")
        served_as = "completions" if name in NO_CHATS else None
        report = check(model, suites=["invariants"], against=str(out / SNAPSHOT), served_as=served_as)
        return report, judge(
            report, model, REQUIRED, Policy(require_suites=[], require_operations={"rust": []})
        ).reasons

    return run
