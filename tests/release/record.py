"""Stores what a release does, by running that release. It only adds: what is stored stays as it is.

    RELEASE_CHECKOUT/.venv/bin/python tests/release/record.py

The interpreter must be one in which the release, and not this checkout, is installed.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from parity.explain.catalogue import FIXES

import parity
from parity.backends.spec import BUILT_IN as BACKENDS
from parity.cases.suites import BUILT_IN as SUITES
from parity.gate import Policy
from parity.run import Target

# At the end of the path, so that `parity` stays the release's. A checkout of it has a `tests` of its own.
sys.path.append(str(Path(__file__).parents[1]))

from release.setups import LISTENING, RELEASE, SETUPS, SNAPSHOT, arguments_of, lay_out
from release.surface import describe, heard_by_plug_in
from tiny_model import write_tiny_model

PROJECT = Path(parity.__file__).parents[1]
SAMPLES = ("formats/*-[0-9]*", "formats/*-[0-9]*/**/*", "scan/samples/*", "training/*.bpe")


def run(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    command = [sys.executable, "-P", "-m", "parity", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def save(name, document):
    (RELEASE / name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def record_file(folder, name, arguments):
    if not (RELEASE / name).exists():
        done = run(folder, *arguments.split())
        assert done.returncode == 0, done.stdout + done.stderr
        shutil.copy(folder / name, RELEASE)


def record_findings(folder):
    path = RELEASE / "findings.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    for name, setup in SETUPS.items():
        if name in stored:
            continue
        promotion = ["--warnings-as-errors"] if setup.get("promoted") else []
        done = run(folder, *arguments_of(setup), *promotion, "--report=found.json")
        if done.returncode != 1:
            print(f"{name} must fail, and it exits with {done.returncode}:\n{done.stdout}{done.stderr}")
            continue
        findings = json.loads((folder / "found.json").read_text())["findings"]
        stored[name] = {each["id"]: f"{each['severity']} {each['cause']}" for each in findings}
        print(
            name, [(each["severity"], each["cause"], each["summary"][:50]) for each in findings], flush=True
        )
        save(path.name, stored)


def record_surface(folder):
    if not (RELEASE / "surface.json").exists():
        save("surface.json", describe(PROJECT, RELEASE / "model", Target, Policy))
    if not (RELEASE / "choices.json").exists():
        save("choices.json", {"backends": BACKENDS, "suites": [*SUITES, "invariants"], "causes": list(FIXES)})
    if not (RELEASE / "plug_in.json").exists():
        run(folder, *arguments_of(LISTENING))
        save("plug_in.json", heard_by_plug_in(folder))


def record_digests():
    """Of the release's own samples, and of what is stored here."""
    samples = [(PROJECT / "tests", path) for each in SAMPLES for path in (PROJECT / "tests").glob(each)]
    stored = [(RELEASE.parents[1], path) for path in RELEASE.rglob("*") if path.name != "digests.json"]
    digests = {
        str(path.relative_to(root)): hashlib.sha256(path.read_bytes()).hexdigest()
        for root, path in sorted(samples + stored)
        if path.is_file()
    }
    save("digests.json", digests)


def main():
    assert Path(__file__).resolve().parents[2] != PROJECT, "This is not the release."
    assert parity.__version__ == RELEASE.name
    if not (RELEASE / "model").exists():
        write_tiny_model(RELEASE / "model")
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(folder := Path(scratch))
        record_file(folder, SNAPSHOT, f"record model --suite chat --suite tabular -o {SNAPSHOT}")
        record_file(folder, "report.json", f"check model --against {SNAPSHOT} --report report.json")
        record_surface(folder)
        record_findings(folder)
    record_digests()


if __name__ == "__main__":
    main()
