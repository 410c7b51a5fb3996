"""Runs the real commands in this process, on shared workers, and lays out each kind of folder."""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from parity.cli import commands
from parity.report import read_report
from tests.weights import save_weights

RUN = Path(__file__).parent / "records" / "goldens" / "run"
TOKENIZER_FILES = ("*token*.json", "chat_template.jinja")
POLICY = """\
[tool.parity]
require = ["hf"]
require_suites = []
require_operations.hf = []
"""


@contextmanager
def sharing(pool):
    """Makes the commands use this pool's workers, and leave them running."""
    with (
        patch.object(pool, "close"),
        patch("parity.run.runner.Pool", lambda: pool),
        patch("parity.cli.record.Pool", lambda: pool),
    ):
        yield


def blocking_ids():
    return [each.id for each in read_report(Path("report.json")).findings if each.blocks]


class Commands:
    """The commands as a user runs them in the working folder, whose policy demands little but a pass."""

    def __init__(self):
        self.waive()

    def waive(self, *ids):
        waivers = "".join(f'[[tool.parity.waivers]]\nfinding = "{each}"\nreason = "meant"\n' for each in ids)
        Path("pyproject.toml").write_text(POLICY + waivers)

    def run(self, *arguments):
        result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
        self.output = result.output
        return result.exit_code

    def record(self, model, *flags):
        suites = flags or ("--suite=chat", "--suite=added-tokens")
        assert self.run("record", model, "-o", "trained.jsonl", *suites) == 0, self.output
        return "trained.jsonl"

    def gate(self, model, *flags):
        """These tests have no trained rows, and need a baseline only where they say so."""
        without = "trained" if "--require=baseline" in flags else "baseline,trained"
        return self.run("gate", "report.json", "--model", model, f"--without={without}", *flags)

    def release(self, model, *flags):
        """Checks and gates a model, and returns both exit codes."""
        return self._gated(model, "check", model, "--backend=hf", "--suite=invariants", *flags)

    def diff(self, base, model):
        return self._gated(model, "diff", base, model)

    def _gated(self, model, *arguments):
        code = self.run(*arguments, "--report=report.json")
        self.report = read_report(Path("report.json"))
        assert self.report.verdict == {0: "pass", 1: "fail", 3: "incomplete"}[code], self.output
        return code, self.gate(model)


def write_json(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def tokenizer_alone(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for path in (path for pattern in TOKENIZER_FILES for path in Path(source).glob(pattern)):
        shutil.copyfile(path, folder / path.name)
    return folder


def adapter(folder, base, tokenizer=None):
    write_json(folder / "adapter_config.json", base_model_name_or_path=str(base))
    save_weights(folder, {"base_model.model.q_proj.lora_A.weight": 8}, "adapter_model.safetensors")
    return tokenizer_alone(tokenizer, folder) if tokenizer else folder


def _digest(folder):
    hashed = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        hashed.update(len(path.name).to_bytes(4, "big") + path.name.encode() + path.read_bytes())
    return hashed.hexdigest()


def artifact(folder, tokenizer):
    shutil.copytree(Path(__file__).parent / "formats" / "artifact-1", folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "tokenizer")
    saved = tokenizer_alone(tokenizer, folder / "tokenizer")
    write_json(folder / "parity_artifact.json", tokenizer_digest=_digest(saved))
    return folder


def training_run(folder, base, tokenizer=None):
    """Lays out a time-series run on the tiny model. With no tokenizer it is a legacy run."""
    shutil.copytree(RUN, folder, dirs_exist_ok=True)
    metadata = folder / "train" / "adapter" / "metadata_v2.json"
    prompt = json.loads(metadata.read_text())["prompt_config"]
    prompt |= {"bos_token": "<|start|>", "bos_token_id": 0, "eos_token": "<|end|>", "eos_token_id": 1}
    write_json(metadata, model_name_or_path=str(base), prompt_config=prompt)
    if tokenizer:
        digest = _digest(tokenizer_alone(tokenizer, metadata.parent / "tokenizer"))
        versions = {"artifact_version": 2, "record_format_version": 1, "workload": "time-series"}
        write_json(metadata, tokenizer_representation=versions | {"tokenizer_asset_digest": digest})
    return folder
