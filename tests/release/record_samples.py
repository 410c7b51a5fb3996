"""Stores the files that users of the last release hold, by running that release.

    python -m tests.release.record_samples RELEASE_CHECKOUT/.venv/bin/parity

It only adds: what is stored stays as it is.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release.setups import LAST_RELEASE, SETUPS, SETUPS_OF_LAST_RELEASE, arguments_of, lay_out

FORMATS = LAST_RELEASE.parents[1] / "formats" / LAST_RELEASE.name
REPORTED = (
    *("backend in the chat suite", "backend in texts", "backend in a table", "plug-in that strips"),
    *("plug-in that doubles BOS", "plug-in that refuses", "plug-in in chats", "base and a template"),
    *("snapshot and a merge", "snapshot and an added token", "diff of an added token", "diff of a template"),
    *("diff of a normalizer", "diff of stop IDs", "diff of the EOS", "adapter", "promoted invariants"),
    *("embedding too small", "record too long", "template that drops content", "scan of texts"),
    *SETUPS_OF_LAST_RELEASE,
)
REPROS = {
    "mismatch": "backend in the chat suite",
    "change": "diff of a normalizer",
    "setting": "diff of stop IDs",
    "invariant": "embedding too small",
    "table": "record too long",
    "trained": "trained with no stop token",
    "prompt": "requests with two BOS",
    "output": "requests with other text",
    "rollout": "rollouts that drift",
    "turn": "promoted turns",
}
WAIVED = (
    "check added-token --base model --backend rust --backend strips --suite tabular --suite invariants "
    "--texts notes.txt --trained unstopped.jsonl --requests two-bos.jsonl --rollouts drifting.jsonl"
)
SUITE_FILE = """\
model = "./added-token"
base = "./model"
backends = ["rust", "strips"]
suites = ["tabular", "invariants"]
texts = [{ file = "notes.txt" }]
trained = [{ file = "unstopped.jsonl" }]
requests = [{ file = "two-bos.jsonl" }]
rollouts = [{ file = "drifting.jsonl" }]
waivers = []
"""
PROJECT = """\
[project]
name = "tides"  # A comment of the user's.

[tool.parity]
require_suites = ["tabular"]
"""


def stored_report(name):
    return LAST_RELEASE / f"{name.replace(' ', '-')}.json"


def store(source, path):
    """Reports are stored without their indentation, which is most of their size, and in no real folder."""
    if not path.exists():
        text = source.read_text(encoding="utf-8").replace(str(source.parent), "/project")
        if path.suffix == ".json":
            text = json.dumps(json.loads(text), separators=(",", ":"), ensure_ascii=False) + "\n"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


def record(folder, release):
    def run(expected, *arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        done = subprocess.run(
            [release, *arguments], cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == expected, (arguments, done.stdout, done.stderr)

    for name in (each for each in REPORTED if not stored_report(each).exists()):
        setup = (SETUPS | SETUPS_OF_LAST_RELEASE)[name]
        promotion = ["--warnings-as-errors"] if setup.get("promoted") else []
        run(1, *arguments_of(setup), *promotion, "--report=found.json")
        store(folder / "found.json", stored_report(name))
        for kind in (kind for kind, source in REPROS.items() if source == name):
            first = json.loads((folder / "found.json").read_text())["findings"][0]
            store(folder / first["repro"], FORMATS / f"repro-{kind}.json")
    if (FORMATS / "suite.toml").exists():
        return
    for name, flags in (("trained.jsonl", ()), ("withheld.jsonl", ("--withhold-text",))):
        run(0, "record", "model", "--suite=turns", "--trained=sound.jsonl", *flags, "-o", "recorded.jsonl")
        store(folder / "recorded.jsonl", FORMATS / f"snapshot-{name}")
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "tides.parity.toml").write_text(SUITE_FILE)
    run(1, *WAIVED.split(), "--report=found.json")
    run(0, "accept", "found.json", "--reason=trained so", "--expires=2099-01-31")
    run(0, "accept", "found.json", "--reason=trained so", "--suite-file=tides.parity.toml")
    run(0, *WAIVED.split(), "--report=waived.json")
    store(folder / "waived.json", FORMATS / "report.json")
    # Under their own names, the tools of this project would read them.
    store(folder / "pyproject.toml", FORMATS / "project.toml")
    store(folder / "tides.parity.toml", FORMATS / "suite.toml")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch))
        record(Path(scratch), shutil.which(sys.argv[1]))
