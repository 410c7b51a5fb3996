"""The commands that the action's steps run. test_release.py runs its last step on a real model."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())
INSTALL, VERIFY, CHECK = ACTION["runs"]["steps"]
NOTE_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


def run_step(step, folder, **inputs):
    """Runs a step as GitHub does, with `folder` first on the path."""
    values = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}
    values |= {name.replace("_", "-"): value for name, value in inputs.items()}
    variables = {
        name: values[expression.removeprefix("${{ inputs.").removesuffix(" }}")]
        for name, expression in step["env"].items()
    }
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "GITHUB_ACTION_PATH": "/the action"}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.fixture
def commands_of(tmp_path):
    """Returns what a step prints, with each call of `python` or `parity` as the list of its arguments."""
    for name in ("python", "parity"):
        (tmp_path / name).write_text(f"#!/bin/sh\nexec '{sys.executable}' -S -c '{NOTE_ARGUMENTS}' \"$@\"\n")
        (tmp_path / name).chmod(0o755)

    def run(step, **inputs):
        lines = run_step(step, tmp_path, **inputs).stdout.splitlines()
        return [json.loads(line) if line.startswith("[") else line for line in lines]

    return run


@pytest.mark.parametrize("served", ["0.26.0", "0.26.0+cu129"])
def test_it_installs_the_served_vllm_with_no_cache(commands_of, served):
    assert commands_of(INSTALL, vllm_version=served) == [
        ["-m", "pip", "install", "--no-cache-dir", "/the action[vllm]", "vllm==0.26.0"]
    ]


def test_it_warns_where_no_version_is_given(commands_of):
    warning, install = commands_of(INSTALL)
    assert warning.startswith("::warning::") and install[-1] == "/the action[vllm]"


def test_it_stops_in_an_image_with_another_vllm(needs_vllm):
    programs = Path(sys.executable).parent
    assert run_step(VERIFY, programs, vllm_version=f"v{version('vllm')}").returncode == 0
    other = run_step(VERIFY, programs, vllm_version="0.1.0")
    assert other.returncode == 1 and "names another" in other.stderr


def test_the_check_and_the_gate_get_the_same_serve_flags_as_text(commands_of):
    flags = '--default-chat-template-kwargs \'{"a": "$(exit 9) *"}\' \\\n  --max-model-len 99\n'
    (check,) = commands_of(CHECK, model="m", serve_args=flags)
    assert check[:2] == ["check", "--gate"] and f"--serve-args={flags}" in check
    assert "--serve-args" not in str(commands_of(CHECK, model="m"))


def test_it_gates_strictly_unless_told_what_to_go_without(commands_of):
    (strict,), (lenient,) = (commands_of(CHECK, model="m", without=each) for each in ("", "baseline"))
    assert not [each for each in strict if each.startswith(("--without", "--against", "--base"))]
    assert set(lenient) - set(strict) == {"--without=baseline"} and "--require=hf,rust,vllm" in lenient
