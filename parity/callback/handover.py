"""Hands the live tokenizer and the rows to the recorder.

The recorder is a process of its own, so it can neither draw on training's random numbers nor hold it up.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from parity.callback.batches import Row
from parity.errors import ParityError

JOB, MODEL, ROWS = "job.json", "model", "rows.jsonl"
_LONGEST_WAIT = 900


class Job(msgspec.Struct, frozen=True, kw_only=True):
    snapshot: str
    """The file to write."""
    trainer: str
    """The name of the trainer's class."""
    model: str
    template: str | None
    """The chat template that the trainer used in place of the tokenizer's."""
    redact: bool
    runs_own_code: bool
    """The tokenizer's class came with the model, and the training script already runs it."""


def write_job(job: Job, tokenizer: Any, model: Any, rows: list[Row]) -> Path:
    """Returns a new private folder, which the recorder deletes."""
    folder = Path(tempfile.mkdtemp(prefix="parity-"))
    try:
        tokenizer.save_pretrained(str(folder / MODEL))
        for name in ("config", "generation_config"):
            config: Any = getattr(model, name, None)
            if hasattr(config, "to_json_string"):
                settings = json.loads(config.to_json_string())
                settings.pop("auto_map", None)  # It names the model's code, which is not copied.
                (folder / MODEL / f"{name}.json").write_text(json.dumps(settings))
        (folder / ROWS).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        (folder / JOB).write_bytes(msgspec.json.encode(job))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


class Recorder:
    def __init__(self, folder: Path, snapshot: Path) -> None:
        self._snapshot = snapshot
        self._folder, self._log = folder, tempfile.TemporaryFile()  # noqa: SIM115 (`wait` closes it)
        command = [sys.executable, "-P", "-m", "parity.callback.recorder", str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        )

    def ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def wait(self) -> bytes:
        """Returns the snapshot. Raises `ParityError` unless it was written."""
        with self._log:
            try:
                code = self._process.wait(_LONGEST_WAIT)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
                raise ParityError(
                    f"the recorder had not ended {_LONGEST_WAIT} seconds after training"
                ) from None
            finally:
                shutil.rmtree(self._folder, ignore_errors=True)
            if code:
                self._log.seek(0)
                last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ParityError(last_words or f"the recorder exited with {code}")
        return self._snapshot.read_bytes()
