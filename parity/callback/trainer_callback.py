"""The callback itself: when it starts, when it hands over, and that no failure of its own ends a run."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from parity.callback.handover import Recorder, write_job
from parity.callback.job import Job
from parity.callback.sample import Sample
from parity.errors import InputError, ParityError

SNAPSHOT_NAME = "parity_snapshot.jsonl"
_log = logging.getLogger("parity")


class ParityCallback(TrainerCallback):  # type: ignore[misc]
    """Records the live tokenizer and the first rows that training feeds the model.

    It writes OUTPUT_DIR/parity_snapshot.jsonl, for `parity check --against`.

    `rows` is the most rows to record. With `redact`, they are judged here and none is stored; that is the
    default where `push_to_hub` uploads the output folder. `tokenizer` is for a trainer that was given none.
    """

    def __init__(self, *, rows: int = 256, redact: bool | None = None, tokenizer: Any = None) -> None:
        if type(rows) is not int or rows < 1:
            raise InputError(f"ParityCallback was given rows={rows!r}. Give a whole number from 1 up.")
        self._most_rows, self._redact, self._tokenizer = rows, redact, tokenizer
        self._trainer: Any = None
        self._sample: Sample | None = None
        self._recorder: Recorder | None = None
        self._is_first_step = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._is_first_step = state.is_world_process_zero
        if not state.is_world_process_zero:
            return
        with self._never_failing(args):  # An earlier run of this trainer may have ended in an exception.
            self._stop_sampling()
            self._wait()
        with self._never_failing(args):
            self._trainer = self._calling_trainer()
            self._live_tokenizer()
            self._sample = Sample(self._trainer, self._most_rows)
            self._sample.watch(parts.get("train_dataloader"), lambda error: self._give_up(error, args))

    def on_step_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._is_first_step:
            self._is_first_step = False
            with self._never_failing(args):  # An older snapshot must not stand for this run.
                _snapshot_path(args).unlink(missing_ok=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._sample is not None and self._sample.is_full:
            self._hand_over(args)

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._hand_over(args)

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._hand_over(args)
        with self._never_failing(args):
            self._stop_sampling()
            self._wait()
        self._trainer = None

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
        found = next((each for each in given if each is not None), None)
        if found is None:
            raise ParityError("the trainer has no tokenizer. Pass it as ParityCallback(tokenizer=tokenizer)")
        return getattr(found, "tokenizer", found)  # A processor holds one.

    def _hand_over(self, args: Any) -> None:
        if self._sample is None or self._is_first_step:  # With no step taken, an older snapshot still holds.
            return
        with self._never_failing(args):
            rows, trainer, tokenizer = self._sample.rows(), self._trainer, self._live_tokenizer()
            self._stop_sampling()
            if not rows:
                _log.warning(
                    "ParityCallback saw no input_ids in the batches, and records only the tokenizer."
                )
            templates = (getattr(each, "chat_template", None) for each in (trainer, trainer.processing_class))
            template = next((each for each in templates if isinstance(each, str)), None)
            job = Job(
                snapshot=str(_snapshot_path(args)),
                trainer=type(trainer).__name__,
                model=tokenizer.name_or_path,
                template=None if template == tokenizer.chat_template else template,
                redact=self._redacts(args),
                runs_own_code=type(tokenizer).__module__.startswith("transformers_modules."),
            )
            self._recorder = Recorder(write_job(job, tokenizer, trainer.model, rows))

    def _redacts(self, args: Any) -> bool:
        return bool(args.push_to_hub if self._redact is None else self._redact)

    def _stop_sampling(self) -> None:
        sample, self._sample = self._sample, None
        if sample is not None:
            sample.close()

    def _wait(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            recorder.wait()

    @contextmanager
    def _never_failing(self, args: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up(error, args)

    def _give_up(self, error: Exception, args: Any) -> None:
        with suppress(Exception):
            self._stop_sampling()
        # Another library's message may quote a row.
        said = type(error).__name__ if self._redacts(args) else f"{type(error).__name__}: {error}"
        reason = str(error) if isinstance(error, ParityError) else said
        _log.warning("ParityCallback wrote no snapshot, and training is not affected: %s", reason)


def _snapshot_path(args: Any) -> Path:
    return Path(args.output_dir).absolute() / SNAPSHOT_NAME
