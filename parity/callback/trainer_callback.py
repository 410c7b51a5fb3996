"""The callback itself: when it starts, when it hands over, and that no failure of its own ends a run."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from transformers import TrainerCallback

from parity.callback.folders import after_each_save, put, set_aside
from parity.callback.handover import Job, Recorder, write_job
from parity.callback.images import live_processor
from parity.callback.sample import Sample
from parity.errors import InputError, ParityError
from parity.models.files import SNAPSHOT

_SECONDS_AT_A_SAVE = 120
"""The other ranks wait for this one meanwhile, and NCCL gives up after ten minutes."""
_log = logging.getLogger("parity")


class ParityCallback(TrainerCallback):  # type: ignore[misc]
    """Records the live tokenizer and the first rows that training feeds the model, for `parity check`.

    It puts parity_snapshot.jsonl into the output folder, and into every folder that the trainer saves. The
    rows are judged here, and that file holds none of their text.

    `rows` is the most rows to record. `keep_text=True`, like `redact=False`, also stores the rows themselves
    in this machine's cache folder. `tokenizer` is for a trainer that was given none.
    """

    def __init__(
        self, *, rows: int = 256, keep_text: bool = False, redact: bool | None = None, tokenizer: Any = None
    ) -> None:
        if type(rows) is not int or rows < 1:
            raise InputError(f"ParityCallback was given rows={rows!r}. Give a whole number from 1 up.")
        if keep_text and redact:
            raise InputError("ParityCallback was given both keep_text=True and redact=True. Drop one.")
        self._most_rows, self._tokenizer = rows, tokenizer
        self._keeps_text = bool(keep_text) or redact is False
        self._trainer: Any = None
        self._watched: WeakSet[Any] = WeakSet()
        self._sample: Sample | None = None
        self._recorder: Recorder | None = None
        self._is_first_step = False
        self._output: Path | None = None
        """The output folder. It is known once a step was taken, and only on the main process."""
        self._snapshot: bytes | None = None
        self._waiting: list[Path] = []
        """The folders that were saved before the snapshot was ready."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._is_first_step = state.is_world_process_zero
        if not state.is_world_process_zero:
            return
        self._finish()  # An earlier run of this trainer may have ended in an exception.
        with self._never_failing():
            self._trainer = self._calling_trainer()
            if self._trainer not in self._watched:
                after_each_save(self._trainer, self._saved)
                self._watched.add(self._trainer)
            self._live_tokenizer()
            self._sample = Sample(self._trainer, self._most_rows)
            self._sample.watch(parts.get("train_dataloader"), self._give_up)

    def on_step_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._is_first_step:
            self._is_first_step, self._snapshot = False, None
            self._output = Path(args.output_dir).absolute()
            self._waiting = [self._output]
            with self._never_failing():  # An older snapshot must not stand for this run.
                set_aside(self._output)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._sample is not None and self._sample.is_full:
            self._hand_over()
        elif self._recorder is not None and self._recorder.ends_within(0):
            self._finish()

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._hand_over()
        self._finish()
        self._trainer = None

    def _saved(self, folder: Path) -> None:
        if self._output is None or self._is_first_step:
            return
        self._hand_over()
        has_waited = len(self._waiting) > 1
        self._waiting.append(folder)
        if self._recorder is None or self._recorder.ends_within(0 if has_waited else _SECONDS_AT_A_SAVE):
            self._finish()
        elif folder != self._output:
            with self._never_failing():
                set_aside(folder)

    def _finish(self) -> None:
        """Waits for the recorder, and gives the saved folders what it came to."""
        recorder, self._recorder = self._recorder, None
        with self._never_failing():
            self._stop_sampling()
            if recorder is not None:
                self._snapshot = recorder.wait()
        while self._waiting:
            with self._never_failing():
                put(self._snapshot, self._waiting.pop(0))

    def _calling_trainer(self) -> Any:
        """A callback is not given its trainer, and only the trainer knows its template and its data set."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            caller = frame.f_locals.get("self")
            if self in getattr(getattr(caller, "callback_handler", None), "callbacks", ()):
                return caller
        raise ParityError("it was not called by a Trainer of transformers")

    def _live_tokenizer(self) -> Any:
        trainer = self._trainer
        given = self._tokenizer, trainer.processing_class, getattr(trainer.data_collator, "tokenizer", None)
        given += (live_processor(None, trainer),)  # type: ignore[assignment]
        found = next((each for each in given if each is not None), None)
        if found is None:
            raise ParityError("the trainer has no tokenizer. Pass it as ParityCallback(tokenizer=tokenizer)")
        return getattr(found, "tokenizer", found)  # A processor holds one.

    def _hand_over(self) -> None:
        if self._sample is None or self._output is None or self._is_first_step:
            return  # With no step taken, an older snapshot still holds.
        with self._never_failing():
            rows, trainer, tokenizer = self._sample.rows(), self._trainer, self._live_tokenizer()
            self._stop_sampling()
            if not rows:
                _log.warning(
                    "ParityCallback saw no input_ids in the batches, and records only the tokenizer."
                )
            templates = (getattr(each, "chat_template", None) for each in (trainer, trainer.processing_class))
            template = next((each for each in templates if isinstance(each, str)), None)
            saved = live_processor(self._tokenizer, trainer) or tokenizer
            job = Job(
                snapshot=str(self._output / SNAPSHOT),
                trainer=type(trainer).__name__,
                model=tokenizer.name_or_path,
                template=None if template == saved.chat_template else template,
                redact=not self._keeps_text,
                runs_own_code=type(tokenizer).__module__.startswith("transformers_modules."),
            )
            self._recorder = Recorder(write_job(job, saved, trainer.model, rows), Path(job.snapshot))

    def _stop_sampling(self) -> None:
        sample, self._sample = self._sample, None
        if sample is not None:
            sample.close()

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        with suppress(Exception):
            self._stop_sampling()
        # Another library's message may quote a row. That of the system names only a file.
        is_shown = self._keeps_text or isinstance(error, OSError)
        said = f"{type(error).__name__}: {error}" if is_shown else type(error).__name__
        reason = str(error) if isinstance(error, ParityError) else said
        _log.warning("ParityCallback wrote no snapshot, and training is not affected: %s", reason)
