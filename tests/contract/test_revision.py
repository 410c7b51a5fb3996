"""`parity serve-config NAME@REVISION`, on a real cache of the hub with no network."""

import shutil

import pytest
import yaml
from click.testing import CliRunner

from parity.cli import commands
from tests.agents import as_adapter, row
from tests.tiny_model import TEMPLATE
from tests.trained.rows import write_rows

pytestmark = pytest.mark.usefixtures("needs_vllm")
COMMIT = "a" * 40


def publish(folder, tmp_path, revision, commit):
    repository = tmp_path / "hub" / "models--org--tuned"
    shutil.copytree(str(folder), repository / "snapshots" / commit)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / revision).write_text(commit)


@pytest.fixture
def derive(tiny_model, tmp_path, monkeypatch):
    """It starts workers of its own, since the shared ones have another cache."""
    for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)

    def run(folder, model="org/tuned@v1"):
        publish(folder, tmp_path, "v1", COMMIT)
        rows = write_rows(tmp_path / "rows.jsonl", [row(tiny_model)])
        flags = [f"--output={tmp_path / 'serve.yaml'}", f"--trained={rows}", "--suite=invariants"]
        return CliRunner().invoke(commands, ["serve-config", model, *flags], catch_exceptions=False)

    return run


def test_the_commit_that_was_checked_is_served(derive, tiny_model, tmp_path):
    result = derive(tiny_model)
    assert result.exit_code == 0 and "vllm serve org/tuned --config" in result.output, result.output
    assert yaml.safe_load((tmp_path / "serve.yaml").read_text()) == {"revision": COMMIT}


def test_flags_that_load_another_commit_do_not_pass(derive, tiny_model, tmp_path):
    publish(tiny_model, tmp_path, "v1", COMMIT)
    publish(tiny_model, tmp_path, "main", "b" * 40)
    report, fix = tmp_path / "report.json", f"Serve with --revision {COMMIT}"

    def run(*words):
        result = CliRunner().invoke(commands, words)
        return result.exit_code, fix in " ".join(result.output.split())

    check = ("check", "org/tuned@v1", "--backend=vllm", "--suite=invariants", f"--report={report}")
    gate = ("gate", str(report), "--model=org/tuned@v1", "--serve-args=--port 8000")
    assert run(*check, "--serve-args=--max-model-len 64") == (3, True)
    assert run(*check) == (0, False) and run(*gate)[1]
    (tmp_path / "hub" / "models--org--tuned" / "refs" / "main").write_text(COMMIT)
    assert not run(*gate)[1]


def test_no_flag_serves_a_revision_of_an_adapter(derive, copy_of, tiny_model):
    result = derive(as_adapter(copy_of("tiny"), tiny_model))
    assert result.exit_code == 2 and f"hf download org/tuned --revision {COMMIT}" in result.output


def test_an_adapter_is_served_on_the_revision_that_it_names(derive, copy_of, tiny_model, tmp_path):
    publish(copy_of("tiny").set_template("Chat" + TEMPLATE), tmp_path, "main", "b" * 40)
    adapter = as_adapter(copy_of("tiny"), "org/tuned", revision="v1")
    for path in list(adapter.path.iterdir()):
        if not path.name.startswith("adapter"):
            path.unlink()
    result = derive(tiny_model, str(adapter))
    assert result.exit_code == 0, result.output
    assert yaml.safe_load((tmp_path / "serve.yaml").read_text())["revision"] == COMMIT
    flags = f"--serve-args=--enable-lora --lora-modules a={adapter}"
    result = CliRunner().invoke(
        commands, ["check", str(adapter), "--backend=vllm", "--suite=invariants", flags]
    )
    assert result.exit_code == 1 and "wrong-tokenizer-served" in result.output, result.output
