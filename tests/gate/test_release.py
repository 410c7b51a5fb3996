"""A release from end to end, and each thing that must block it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from parity.backends.table import BUILT_IN
from parity.report import read_report
from tests.findings import finding_of, only_error
from tests.folders import Folder

pytestmark = pytest.mark.xdist_group("release")


@pytest.fixture(scope="module")
def checked(model_folder, tmp_path_factory, needs_vllm):
    root = tmp_path_factory.mktemp("release")
    Folder(model_folder("smollm2"), root / "checkpoint").resave()
    shutil.copytree(root / "checkpoint", root / "model")
    (root / "checkpoint" / "trainer_state.json").write_text("{}")
    for arguments in (
        "record checkpoint -o trained.jsonl",
        "check model --against trained.jsonl --report report.json",
    ):
        subprocess.run([sys.executable, "-m", "parity", *arguments.split()], cwd=root, check=True)
    return root


@pytest.fixture
def gate(checked, command, tmp_path):
    """In a deploy job: another folder, with copies of the model and the report. It has no trained rows."""
    shutil.copytree(checked, tmp_path, dirs_exist_ok=True)
    return lambda *more, model="model": command(
        "gate", "report.json", "--model", model, "--without=trained", *more
    )


def edit_report(tmp_path, change):
    document = json.loads((tmp_path / "report.json").read_text())
    change(document)
    (tmp_path / "report.json").write_text(json.dumps(document))


def test_a_deployment_with_flags_that_were_not_checked(gate):
    assert gate("--serve-args", "-tp 8 --port 80 --api-key SECRET").returncode == 0
    done = gate("--serve-args", "-tp 8 --chat-template-content-format openai")
    assert done.returncode == 1 and "the check had no --chat-template-content-format" in done.stdout


def test_the_folder_that_passed_passes_under_any_name(gate, tmp_path):
    (tmp_path / "model").rename(tmp_path / "deployed")
    (tmp_path / "deployed" / "README.md").write_text("Weights and notes are not the gate's business.")
    done = gate("--require", "baseline", model="deployed")
    assert done.returncode == 0 and "baseline: snapshot trained.jsonl" in done.stdout


def test_every_changed_removed_or_added_file_is_listed_at_once(gate, tmp_path):
    template = tmp_path / "model" / "chat_template.jinja"
    template.write_bytes(template.read_bytes().replace(b"helpful", b"helpfuL"))
    done = gate()
    assert done.returncode == 1 and "chat_template.jinja was changed" in done.stdout
    (tmp_path / "model" / "config.json").unlink()
    for name in ("tokenizer.model.v3", "consolidated.safetensors"):
        (tmp_path / "model" / name).touch()
    assert gate().stdout.count("reason:") == 4


def test_dropping_vllm_blocks_and_no_baseline_is_said(gate, command):
    assert command("check", "model", "--backend", "rust", "--report", "report.json").returncode == 0
    done = gate("--without=baseline")
    assert done.returncode == 3 and "required backend vllm did not run" in done.stdout
    done = gate("--require", "hf,rust", "--without=baseline")
    assert done.returncode == 0 and "without baseline: nothing shows" in done.stdout
    assert gate("--require", "hf,rust").returncode == 1


def test_leaving_suites_out_blocks(gate, command, tmp_path):
    pytest_run = [
        sys.executable,
        "-m",
        "pytest",
        "--parity",
        "--parity-model",
        "model",
        "--parity-backend",
        "rust",
    ]
    subprocess.run([*pytest_run, "-k", "edge", "--parity-report", "report.json"], cwd=tmp_path, check=True)
    done = gate("--require", "rust", "--without=baseline")
    assert done.returncode == 3 and "deselected" in done.stdout
    assert (
        command(
            "check", "model", "--backend", "rust", "--suite", "edge", "--report", "report.json"
        ).returncode
        == 0
    )
    done = gate("--require", "rust", "--without=baseline")
    assert done.returncode == 3 and "required suites tabular" in done.stdout


def test_a_killed_worker_blocks(gate, tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "parity",
        "check",
        "model",
        "--backend",
        "rust",
        "--report",
        "report.json",
    ]
    with subprocess.Popen(arguments, cwd=tmp_path) as run:
        while not (
            workers := [
                each
                for each in psutil.Process(run.pid).children()
                if each.cmdline()[-1:] == [BUILT_IN["rust"].adapter]
            ]
        ):
            assert run.poll() is None
            time.sleep(0.01)
        os.kill(workers[0].pid, signal.SIGKILL)
    done = gate("--require", "rust", "--without=baseline")
    assert (run.returncode, done.returncode) == (3, 3) and "SIGKILL" in done.stdout


def test_a_waiver_is_narrow_and_expires(gate, command, checked, tmp_path):
    def check_with(*waivers):
        tables = "".join(
            f'[[tool.parity.waivers]]\nfinding = "{a}"\nreason = "trained so"\nexpires = {b}\n'
            for a, b in waivers
        )
        (tmp_path / "pyproject.toml").write_text(
            f'[tool.parity]\nrequire = ["hf"]\nrequire_suites = []\nrequire_operations.hf = []\n{tables}'
        )
        return command("diff", checked / "model", "model", "--report", "report.json")

    today, model = datetime.now(UTC).date(), Folder(tmp_path / "model", tmp_path / "unused")
    model.path = tmp_path / "model"
    with model.editing() as document:
        document["added_tokens"][5]["lstrip"] = True
    assert check_with().returncode == gate().returncode == 1
    waived = (only_error(read_report(tmp_path / "report.json")).id, today + timedelta(1))

    done = check_with(waived, ("0" * 12, today))
    assert done.returncode == 0 and "waiver of 000000000000 matches no finding" in done.stdout
    assert gate().returncode == 0

    edit_report(
        tmp_path, lambda report: report["findings"][0]["waiver"].update(expires=str(today - timedelta(2)))
    )
    done = gate()
    assert done.returncode == 1 and "the waiver expired" in done.stdout
    assert check_with((waived[0], today - timedelta(2))).returncode == 1
    assert "the waiver expired" in gate().stdout

    with model.editing() as document:
        document["added_tokens"][6]["lstrip"] = True
    assert check_with(waived).returncode == 1


def test_a_policy_promotes_warnings(gate, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\npromote = ["lossy-bytes"]\n')
    assert "promoted warning: lossy-bytes" in gate().stdout
    promoted = finding_of(read_report(tmp_path / "report.json"), "lossy-bytes")
    with (tmp_path / "pyproject.toml").open("a") as policy:
        policy.write(f'[[tool.parity.waivers]]\nfinding = "{promoted.id}"\nreason = "known"\n')
    assert gate().returncode == 0
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\npromotes = ["lossy-bytes"]\n')
    done = gate()
    assert done.returncode == 2 and "Did you mean `promote`?" in done.stderr


def test_operations_are_required_of_any_backend_that_the_policy_names(gate, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\nrequire_operations.tokenizers = ["encode"]\n')
    assert "required backend tokenizers did not run" in gate().stdout


def test_only_a_real_gpu_counts(gate, tmp_path):
    assert gate("--require", "gpu").returncode == 3
    on_cpu = {"device_type": "cpu", "device": "CPU", "dtype": "bfloat16", "weights": "real"}
    edit_report(tmp_path, lambda report: report["models"][0].update(hardware=on_cpu))
    assert "this one ran on CPU" in gate("--require", "gpu").stdout


def test_a_report_of_several_models_is_judged_for_the_one_named(gate, tmp_path):
    def add_a_failing_model(report):
        report["models"].insert(
            0, report["models"][0] | {"name": "other", "verdict": "fail", "files": {"tokenizer.json": "0"}}
        )
        report["findings"].append(report["findings"][0] | {"model": "other", "severity": "error"})
        report["verdict"] = "fail"

    edit_report(tmp_path, add_a_failing_model)
    assert gate().returncode == 0
    shutil.copytree(tmp_path / "model", tmp_path / "other")
    assert gate(model="other").returncode == 1

    def as_a_second_check_of_this_model(report):
        report["models"][0]["name"] = report["findings"][-1]["model"] = "model (2)"

    edit_report(tmp_path, as_a_second_check_of_this_model)
    assert gate().returncode == 1

    def under_another_spelling(report):
        report["models"][0]["name"] = report["findings"][-1]["model"] = "./model"

    edit_report(tmp_path, under_another_spelling)
    assert gate().returncode == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda report: report.update(schema_version=2), "Upgrade tokenizer-parity"),
        (lambda report: report["findings"][0].update(severity="error"), "inconsistent"),
        (lambda report: report["models"][0]["cells"][0].update(status="not-run"), "inconsistent"),
        (lambda report: report["models"][0]["backends"].pop(), "inconsistent"),
        (lambda report: report.pop("not_run"), "not a whole report"),
    ],
)
def test_a_report_that_cannot_be_trusted_is_refused(gate, tmp_path, change, words):
    edit_report(tmp_path, change)
    done = gate()
    assert done.returncode == 2 and words in done.stderr


def test_a_truncated_report_is_refused(gate, tmp_path):
    os.truncate(tmp_path / "report.json", 3000)
    assert "cut short" in gate().stderr


def test_the_gate_imports_neither_transformers_nor_vllm(gate, command):
    done = command(
        "gate", "report.json", "--model", "model", "--without=trained", PYTHONPROFILEIMPORTTIME="1"
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (
        done.returncode == 0
        and "parity.gate" in imported
        and not imported & {"transformers", "vllm", "torch", "pandas"}
    )


def test_a_run_killed_while_writing_leaves_the_old_report(checked, tmp_path):
    path = shutil.copyfile(checked / "report.json", tmp_path / "report.json")
    # The kernel ends the writer half-way through its file.
    script = (
        "import resource, signal, sys, pathlib; from parity.report import read_report, write_report; "
        "path = pathlib.Path(sys.argv[1]); report = read_report(path); "
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); write_report(report, path)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == (checked / "report.json").read_bytes()
