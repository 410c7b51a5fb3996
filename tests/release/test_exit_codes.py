"""The exit codes of 0.1.0, from the real command, and the gate's verdict on a report that 0.1.0 wrote."""

import json
import shutil

import pytest

from tests.release.setups import RELEASE

POLICY = """
[tool.parity]
require = ["hf", "rust", "vllm", "baseline"]
require_suites = ["edge", "chat"]
require_operations.vllm = ["encode", "chat"]
promote = ["template-drops-content"]
warnings_as_errors = false

[[tool.parity.waivers]]
finding = "0123456789ab"
reason = "trained so"
expires = 2027-01-31
"""


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("check model --backend exact --suite tabular", 0),
        ("diff model merge", 1),
        ("check ./absent", 2),
        ("check model --no-such-flag", 2),
        ("check model --reference exact --backend lackslibrary --suite edge", 3),
    ],
)
def test_a_run(workspace, command, arguments, code):
    assert command(*arguments.split()).returncode == code


@pytest.fixture
def gate(workspace, command):
    shutil.copy(RELEASE / "report.json", workspace)
    return lambda arguments: command("gate", *arguments.split(), "--without=trained")  # It had no such rows.


def test_the_gate_passes_a_report_of_the_release(gate):
    """It holds every suite that 0.1.0 had, and none that was added since."""
    done = gate("report.json --model model --require baseline")
    assert done.returncode == 0, done.stdout


def test_the_gate_asks_it_for_trained_rows_and_names_the_way_out(gate, command):
    done = command("gate", "report.json", "--model", "model")
    assert done.returncode == 1 and done.stdout.count("reason:") == 1 and "--without trained" in done.stdout


def test_the_gate_passes_it_under_a_policy_of_the_release(gate, workspace):
    (workspace / "pyproject.toml").write_text(POLICY)
    done = gate("report.json --model model")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("report.json --model merge", 1),
        ("notes.txt --model model", 2),
        ("report.json --model model --require tokenizers", 3),
    ],
)
def test_the_gate_blocks(gate, arguments, code):
    assert gate(arguments).returncode == code


def test_the_names_of_backends_causes_and_suites_are_still_known(gate, workspace, command):
    """An unknown name exits with 2."""
    choices = json.loads((RELEASE / "choices.json").read_text())
    assert gate(f"report.json --model model --require {','.join(choices['backends'])},gpu").returncode == 3
    suites = [f"--suite={name}" for name in choices["suites"]]
    assert command("check", "model", "--reference=exact", "--backend=declines", *suites).returncode == 3
    (workspace / "pyproject.toml").write_text(f"[tool.parity]\npromote = {choices['causes']}")
    assert gate("report.json --model model").returncode == 1


def test_the_environment_names_the_models_and_the_cache(gate, workspace, command):
    shutil.copytree(workspace / "model", workspace / "mirror" / "tides" / "tiny")
    places = {"PARITY_MODEL_DIR": "mirror", "HF_HUB_OFFLINE": "1"}
    assert (
        command("gate", "report.json", "--model", "tides/tiny", "--without=trained", **places).returncode == 0
    )
    assert "elsewhere" in command("cache", PARITY_CACHE_DIR="elsewhere").stdout


@pytest.mark.parametrize("view", ["text", "html", "markdown", "in-toto"])
def test_a_report_of_the_release_is_shown(command, view):
    done = command("report", RELEASE / "report.json", "--format", view)
    assert done.returncode == 0 and "vllm" in done.stdout
