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
from parity.callback.pooling import architecture_of, save_modules
from parity.compare.inspected import ServedAs
from parity.data import ReadOptions
from parity.errors import ParityError

JOB, MODEL, ROWS, EARLIER = "job.json", "model", "rows.jsonl", "earlier.jsonl"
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
    saves_template: bool = False
    """That template is a processor's, which is saved with the model."""
    is_first_step: bool = False
    """The rows are only judged, and no snapshot is written."""
    withholds_findings: bool = True
    """The log is one that users' text must stay out of, as in CI."""
    served_as: ServedAs | None = None
    untrained: dict[str, list[int]] = {}
    """The new tokens whose embedding rows are not trained or saved, by the key of that fault."""
    adapter_obstacle: str | None = None
    """What will keep vLLM from loading the adapter."""
    shows_all_arguments: bool = False
    """If the run has the template arguments that it had before it was resumed, the rows show them."""
    shows_all_kinds: bool = False
    """The rows were picked from the whole data set, or from all of a stream up to here."""
    mixed: list[str] = []
    """Other values of these than before resuming are no change, since the data set has several."""
    cut: ReadOptions | None = None
    """How DPO's or KTO's collator cuts a row."""


class Found(msgspec.Struct, frozen=True):
    """A finding, as the training's log shows it."""

    rule: str
    key: str
    is_error: bool
    summary: str
    fix: str
    count: str
    """In how many of the rows it is, if it concerns rows."""


def write_job(job: Job, tokenizer: Any, model: Any, rows: list[Row], earlier: bytes | None) -> Path:
    """Returns a new private folder, which the recorder deletes. `earlier` is a resumed run's snapshot."""
    folder = Path(tempfile.mkdtemp(prefix="parity-"))
    try:
        tokenizer.save_pretrained(str(folder / MODEL))
        for name in ("config", "generation_config"):
            config: Any = getattr(model, name, None)
            if hasattr(config, "to_json_string"):
                settings = json.loads(config.to_json_string())
                settings.pop("auto_map", None)  # It names the model's code, which is not copied.
                if name == "config" and (architecture := architecture_of(model)):
                    settings["architectures"] = [architecture]
                (folder / MODEL / f"{name}.json").write_text(json.dumps(settings))
        save_modules(model, folder / MODEL)
        (folder / ROWS).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        if earlier is not None:
            (folder / EARLIER).write_bytes(earlier)
        (folder / JOB).write_bytes(msgspec.json.encode(job))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


class Recorder:
    def __init__(self, folder: Path, job: Job) -> None:
        self._job, self._folder = job, folder
        self._found, self._log = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115 (`wait` closes them)
        command = [sys.executable, "-P", "-m", "parity.callback.recorder", str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._found, stderr=self._log
        )

    def ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def wait(self) -> tuple[list[Found], bytes | None]:
        """Returns the findings and the snapshot, if one was asked for. Raises `ParityError` if it failed."""
        with self._log, self._found:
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
            self._found.seek(0)
            found = msgspec.json.decode(self._found.read().rpartition(b"\n")[2], type=list[Found])
        return found, None if self._job.is_first_step else Path(self._job.snapshot).read_bytes()
