"""The GitHub action, step by step. Its shell steps are real, and a folder stands in for GitHub's stores."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from parity.report import read_report
from tests.releases import POLICY
from tests.trained.rows import chat_row, tokenizer_of, write_rows
from tests.wheels import Index

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
NOTE_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
# The first major version of each that runs on Node 24.
NODE_24 = {"cache": 5, "checkout": 5, "setup-python": 6, "upload-artifact": 6}


class Job:
    """Runs the action's steps as GitHub does, in a workspace that is `folder`."""

    def __init__(self, folder, source=ROOT):
        self.folder, self.temporary = folder, folder / "runner's temp"
        self.variables = {"GITHUB_ACTION_PATH": str(source), "RUNNER_TEMP": str(self.temporary)}
        self.restart()

    def restart(self):
        """Starts the next job, which has only the cache and the workspace."""
        shutil.rmtree(self.temporary, ignore_errors=True)
        self.temporary.mkdir()
        self.path = [str(Path(sys.executable).parent), os.environ["PATH"]]

    def run(self, *only, **inputs):
        """Runs every step, or those named. Returns whether they passed."""
        self.values = {f"inputs.{name}": each.get("default", "") for name, each in ACTION["inputs"].items()}
        self.values |= {f"inputs.{name.replace('_', '-')}": str(value) for name, value in inputs.items()}
        self.ran, self.log, passed = [], "", True
        for step in ACTION["runs"]["steps"]:
            if (not only or step["id"] in only) and self._is_due(step.get("if", ""), passed):
                self.ran.append(step["id"])
                passed &= self._shell(step) if "run" in step else self._uses(step)
        return passed

    def filled(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.values.get(match[1], ""), text)

    def _is_due(self, condition, passed):
        terms = [term for term in condition.removeprefix("${{ ").removesuffix(" }}").split(" && ") if term]
        comparisons = [term.split() for term in terms if term != "!cancelled()"]
        return (passed or "!cancelled()" in terms) and all(
            (self.values.get(name, "") == value.strip("'")) == {"==": True, "!=": False}[operator]
            for name, operator, value in comparisons
        )

    def _shell(self, step):
        with tempfile.NamedTemporaryFile("r") as outputs, tempfile.NamedTemporaryFile("r") as paths:
            variables = {name: self.filled(value) for name, value in step["env"].items()}
            variables |= {"GITHUB_OUTPUT": outputs.name, "GITHUB_PATH": paths.name, "GITHUB_ACTIONS": "true"}
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                cwd=self.folder,
                env=os.environ | self.variables | variables | {"PATH": ":".join(self.path)},
                capture_output=True,
                text=True,
                check=False,
            )
            self.path[:0] = paths.read().splitlines()
            for name, _, value in (line.partition("=") for line in outputs.read().splitlines()):
                self.values[f"steps.{step['id']}.outputs.{name}"] = value
        self.log += done.stdout + done.stderr
        assert "Traceback" not in self.log, self.log
        return done.returncode == 0

    def _uses(self, step):
        given = {name: self.filled(value) for name, value in step["with"].items()}
        stored = self.folder / "github" / (given.get("key") or given["name"])
        if not step["uses"].startswith("actions/cache/restore@"):
            shutil.copytree(given["path"], stored, symlinks=True)  # Like GitHub, it refuses a name twice.
        elif stored.exists():
            shutil.copytree(stored, given["path"], symlinks=True)
        return True

    @property
    def artifact(self):
        name = self.filled(ACTION["outputs"]["artifact"]["value"])
        return self.folder / "github" / name if name else None


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def arguments_of(job, tmp_path):
    """Returns the arguments that the action gives `parity`."""
    (tmp_path / "parity").write_text(f"#!/bin/sh\nexec '{sys.executable}' -S -c '{NOTE_ARGUMENTS}' \"$@\"\n")
    (tmp_path / "parity").chmod(0o755)
    job.path.insert(0, str(tmp_path))

    def run(**inputs):
        assert job.run(install="false", model="m", **inputs)
        return json.loads(job.log)

    return run


@pytest.fixture
def index(job, tmp_path):
    """A vLLM and a wheel of ours that are empty, since the real ones take 9 GB. pip sees no other index."""
    index = Index(tmp_path / "index")
    for each in ("0.26.0", "0.27.0"):
        index.wheel("vllm", each, f"VERSION = '{each}'")
    index.wheel("tokenizer_parity", "0.1.0", metadata="Provides-Extra: vllm\n")
    job.variables |= {"PIP_INDEX_URL": index.url, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
    job.variables |= dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONSTRAINT"), "")
    return index


SETUP = "plan", "restore", "install", "save"


@pytest.mark.slow
def test_a_wheel_is_installed_once_and_then_comes_from_the_cache(job, index):
    inputs = {"wheel": index.folder / "tokenizer_parity", "vllm_version": "0.26.0+cu129"}
    assert job.run(*SETUP, **inputs) and job.ran == list(SETUP), job.log
    # A second use in the same job starts from the first one's Python.
    assert job.run(*SETUP, **inputs) and job.ran == ["plan", "install"], job.log

    job.restart()
    shutil.rmtree(index.folder / "vllm")
    assert job.run(*SETUP, **inputs) and job.ran == ["plan", "restore", "install"], job.log
    code = "import tokenizer_parity, vllm; assert vllm.VERSION == '0.26.0'"
    subprocess.run([Path(job.path[0]) / "python", "-P", "-c", code], check=True)


@pytest.mark.slow
def test_another_vllm_or_wheel_or_source_is_another_environment(job, index, tmp_path):
    def key(**inputs):
        assert job.run("plan", **inputs), job.log
        return job.values["steps.plan.outputs.key"]

    shutil.copytree(ROOT / ".ci", tmp_path / "source" / ".ci")
    job.variables["GITHUB_ACTION_PATH"] = str(tmp_path / "source")
    keys = [key()]
    assert "::warning::" in job.log and job.values["steps.plan.outputs.vllm"] == "0.27.0"
    assert job.values["steps.plan.outputs.package"] == str(tmp_path / "source")
    keys.append(key(vllm_version="0.26.0"))
    (tmp_path / "source" / "Cargo.lock").write_text("changed")
    keys.append(key(vllm_version="0.26.0"))
    (wheel,) = (index.folder / "tokenizer_parity").glob("*.whl")
    keys.append(key(vllm_version="0.26.0", wheel=wheel))
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("tokenizer_parity/more.py", "")
    keys.append(key(vllm_version="0.26.0", wheel=wheel))
    assert len(set(keys)) == len(keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"wheel": "absent", "vllm_version": "0.26.0"}, "`wheel` has no wheel"),
        ({"vllm_version": "0.26.0\nkey=mine"}, "vllm-version is not a version"),
        ({"wheel": "index/tokenizer_parity", "vllm_version": "0.1.0"}, "could not be set up"),
    ],
)
def test_a_failed_install_is_not_cached_and_nothing_is_checked(job, index, inputs, words):
    assert not job.run(model="m", **inputs) and words in job.log
    assert not {"save", "check", "upload"} & set(job.ran)


def test_it_stops_in_an_image_with_another_vllm(job, needs_vllm):
    assert job.run("verify", install="false", vllm_version=f"v{version('vllm')}")
    assert not job.run("verify", install="false", vllm_version="0.1.0") and "names another" in job.log


def test_the_check_and_the_gate_get_the_same_serve_flags_as_text(arguments_of):
    flags = '--default-chat-template-kwargs \'{"a": "$(exit 9) *"}\' \\\n  --max-model-len 99\n'
    check = arguments_of(serve_args=flags)
    assert check[:2] == ["check", "--gate"] and f"--serve-args={flags}" in check
    assert "--serve-args" not in str(arguments_of())


def test_it_gates_strictly_unless_told_what_to_go_without(arguments_of):
    strict, lenient = (arguments_of(without=each) for each in ("", "baseline"))
    assert not [each for each in strict if each.startswith(("--without", "--against", "--base", "--trained"))]
    assert set(lenient) - set(strict) == {"--without=baseline"} and "--require=hf,rust,vllm" in lenient


def test_each_line_of_trained_is_one_argument(arguments_of):
    given = set(arguments_of(trained="my rows/*.jsonl\n\n$(exit 9)\n", against="s")) - set(arguments_of())
    assert given == {"--trained=my rows/*.jsonl", "--trained=$(exit 9)", "--against=s"}


def test_a_report_from_before_the_check_is_not_kept(job, arguments_of, tmp_path):
    (tmp_path / "parity-report.json").write_text("{}")
    os.utime(tmp_path / "parity-report.json", (0, 0))
    arguments_of()
    assert "kept" in job.ran and job.artifact is None


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "verdict"), [("correct", "pass"), ("none", "pass"), ("no stop", "fail")])
def test_only_a_correct_release_passes_and_the_report_is_always_kept(
    job, tiny_model, tmp_path, rows, verdict
):
    model = shutil.copytree(tiny_model, tmp_path / "a model; $(exit 9)")
    row = chat_row(tokenizer_of(tiny_model))
    if rows == "no stop":
        stop = tokenizer_of(tiny_model).eos_token_id
        row["labels"] = [-100 if each == stop else each for each in row["labels"]]
    (tmp_path / "pyproject.toml").write_text(POLICY + "require_operations.rust = []")
    passed = job.run(
        install="false",
        model=model.name,
        base=tiny_model,
        trained="" if rows == "none" else write_rows(tmp_path / "my rows.jsonl", [row]),
        backends="rust",
        require="hf,rust",
        args="--suite=invariants\n\n--seed=0\n",
        report="-a report*.json",
    )
    assert passed == (rows == "correct"), job.log
    assert ("trained rows are required" in job.log) == (rows == "none")
    assert read_report(job.artifact / "parity-report.json").verdict == verdict
    assert "<html" in (job.artifact / "parity-report.html").read_text()
    assert not any("harbour" in path.read_text() for path in job.artifact.iterdir())


@pytest.mark.parametrize(
    "path", [ROOT / "action.yml", *sorted(ROOT.glob(".github/workflows/*"))], ids=os.path.basename
)
def test_no_step_runs_on_node_20_or_reads_an_expression_as_code(path):
    document = yaml.safe_load(path.read_text())
    jobs = document["jobs"].values() if "jobs" in document else [document["runs"]]
    for step in (step for each in jobs for step in each["steps"]):
        assert "${{" not in step.get("run", "")
        if official := re.fullmatch(r"actions/([\w-]+).*@v(\d+)", step.get("uses", "")):
            assert int(official[2]) >= NODE_24[official[1]]
