"""Reads what the trainings left in their folders."""

import json
import os
from pathlib import Path
from unittest.mock import patch

from parity.run.baseline.kept_rows import kept_for
from parity.run.baseline.snapshot_file import Trained, read_snapshot

ROOT = Path(__file__).parents[2]
SNAPSHOT, SECRET = "parity_snapshot.jsonl", "zanzibar"
REQUIRED = ["hf", "rust", "baseline", "trained"]


def read(out, name):
    return json.loads((out / f"{name}.json").read_text())


def on_the_training_machine(out):
    """Elsewhere a check has only the published snapshot."""
    return patch.dict(os.environ, PARITY_CACHE_DIR=str(out.with_name(f"cache of {out.name}")))


def recorded_rows(out):
    snapshot = read_snapshot(out / SNAPSHOT)
    with on_the_training_machine(out):
        return [line.row for line in (kept_for(snapshot) or snapshot).of_kind(Trained)]
