"""The callback itself: when it judges, when it records, and that no failure of its own ends a run."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args
from weakref import WeakSet

from transformers import TrainerCallback

from parity.callback.adapters import obstacle_in
from parity.callback.batches import Row
from parity.callback.embeddings import untrained_tokens
from parity.callback.folders import after_each_save, earlier_snapshot, put, set_aside
from parity.callback.handover import Found, Job, Recorder, write_job
from parity.callback.images import live_processor, processor_of
from parity.callback.packing import watch_packing
from parity.callback.sample import Sample
from parity.compare.inspected import ServedAs
from parity.errors import InputError, ParityError
from parity.models.files import SNAPSHOT
from parity.redaction import is_redacting
from parity.text import plural, visible

_SECONDS_AT_A_SAVE = 120
"""The other ranks wait for this one meanwhile, and NCCL gives up after ten minutes."""
_SECONDS_TO_WARN = 3
"""If judging the first step takes longer, training goes on, and the findings follow."""
_log = logging.getLogger("parity")


class ParityCallback(TrainerCallback):  # type: ignore[misc]
    """Checks the first training step, and records the live tokenizer and the rows for `parity check`.

    What it finds goes to the `parity` logger, with the fix. With `on_error="raise"`, an error at the first
    step raises `ParityError` on every rank, so give the callback to all of them.

    It puts parity_snapshot.jsonl into the output folder, and into every folder that the trainer saves. The
    rows are judged here, and that file holds none of their text.

    `rows` is how many of the first rows to record. `keep_text=True`, like `redact=False`, also stores the
    rows themselves in this machine's cache folder. `tokenizer` is for a trainer that was given none.
    `served_as="completions"` says that the model's chat template will not be served.
    """

    def __init__(
        self,
        *,
        on_error: Literal["warn", "raise"] = "warn",
        rows: int = 256,
        keep_text: bool = False,
        redact: bool | None = None,
        tokenizer: Any = None,
        served_as: ServedAs | None = None,
    ) -> None:
        if on_error not in ("warn", "raise"):
            raise InputError(f"ParityCallback was given on_error={on_error!r}. Give 'warn' or 'raise'.")
        if served_as not in (None, *get_args(ServedAs)):
            raise InputError(
                f"ParityCallback was given served_as={served_as!r}. Give 'chat' or 'completions'."
            )
        if type(rows) is not int or rows < 1:
            raise InputError(f"ParityCallback was given rows={rows!r}. Give a whole number from 1 up.")
        if keep_text and redact:
            raise InputError("ParityCallback was given both keep_text=True and redact=True. Drop one.")
        self._most_rows, self._tokenizer, self._served_as = rows, tokenizer, served_as
        self._raises, self._redacts = on_error == "raise", bool(redact)
        self._keeps_text = bool(keep_text) or redact is False
        self._trainer: Any = None
        self._watched: WeakSet[Any] = WeakSet()
        self._sample: Sample | None = None
        self._untrained: dict[str, list[int]] = {}
        self._earlier: bytes | None = None
        """The snapshot of the run that this one resumes."""
        self._first_check: Recorder | None = None
        self._said: set[tuple[str, str]] = set()
        self._recorder: Recorder | None = None
        self._recorded: list[Row] | None = None
        self._is_first_step = False
        self._output: Path | None = None
        """The output folder. It is known once a step was taken, and only on the main process."""
        self._snapshot: bytes | None = None
        self._waiting: list[Path] = []
        """The folders that were saved before the snapshot was ready."""
        self._stop_watching_packing = watch_packing(self)

    def on_init_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._stop_watching_packing()

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._stop_watching_packing()
        self._is_first_step = True
        if not state.is_world_process_zero:
            return
        self._stop_sampling()  # An earlier run of this trainer may have ended in an exception.
        self._finish()
        self._recorded, self._said = None, set()
        with self._never_failing():
            self._trainer, checkpoint = self._calling_trainer()
            if self._trainer not in self._watched:
                after_each_save(self._trainer, self._saved)
                self._watched.add(self._trainer)
            self._earlier = earlier_snapshot(Path(checkpoint)) if checkpoint else None
            if checkpoint and self._earlier is None:
                _log.warning(
                    "ParityCallback found no snapshot in the checkpoint, so it records from here on."
                )
            tokenizer = self._live_tokenizer()
            self._untrained = untrained_tokens(self._trainer.model, tokenizer, parts.get("optimizer"))
            untrained = set[int]().union(*self._untrained.values())
            self._sample = Sample(self._trainer, tokenizer, self._most_rows, untrained, bool(checkpoint))
            self._sample.watch(parts.get("train_dataloader"), self._give_up)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._is_first_step:
            self._end_first_step(Path(args.output_dir).absolute(), state.is_world_process_zero)
        elif self._first_check is not None and self._first_check.ends_within(0):
            self._finish_first_check()
        if self._recorded is None and self._sample is not None and self._sample.is_full:
            self._hand_over()
        elif self._recorder is not None and self._recorder.ends_within(0):
            self._finish()

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._recorder is not None:
            self._finish()
        self._hand_over()
        self._stop_sampling()
        self._finish()
        self._trainer = None

    def _end_first_step(self, output: Path, is_main: bool) -> None:
        errors = None
        if is_main and self._sample is not None:
            with self._first_step_never_failing():
                self._first_check = self._start(output, self._sample.rows(is_first_step=True), True)
            seconds = _SECONDS_AT_A_SAVE if self._raises else _SECONDS_TO_WARN
            if self._first_check is not None and self._first_check.ends_within(seconds):
                errors = self._finish_first_check()
            elif self._first_check is not None and self._raises:
                _log.warning("ParityCallback is still checking the first step, and can now only warn.")
        if self._raises:
            from accelerate.utils import broadcast_object_list  # type: ignore[import-untyped]

            # Every rank gets here, whatever went wrong on the main one.
            if errors := broadcast_object_list([errors])[0]:
                self._stop_sampling()
                raise ParityError(f"Training was stopped at its first step. {errors}")
        self._is_first_step = False
        if is_main:
            self._output, self._waiting, self._snapshot = output, [output], None
            with self._never_failing():  # An older snapshot must not stand for this run.
                set_aside(output)

    def _finish_first_check(self) -> str | None:
        """Says what the first step showed, and returns that if there is an error in it."""
        check, self._first_check = self._first_check, None
        with self._first_step_never_failing():
            return self._say(check.wait()[0], "at the first step") if check else None
        return None

    def _say(self, found: list[Found], when: str) -> str | None:
        new = [each for each in found if (each.rule, each.key) not in self._said]
        self._said.update((each.rule, each.key) for each in new)
        if not new:
            return None
        lines = [f"ParityCallback found {plural(len(new), 'problem')} {when}."]
        if has_errors := any(each.is_error for each in new):
            lines[0] += " As it will be saved, and with no flags, this model fails `parity check`."
        for each in new:
            where = ", in ".join(filter(None, (each.rule, each.count)))
            lines += [f"  {'error' if each.is_error else 'warning'}: {visible(each.summary)} ({where})"]
            lines += [f"    fix: {each.fix}"]
        _log.warning("%s", text := "\n".join(lines))
        return text if has_errors else None

    def _saved(self, folder: Path) -> None:
        if self._output is None or self._is_first_step:
            return
        has_waited = self._snapshot is not None or len(self._waiting) > 1
        self._hand_over()
        self._waiting.append(folder)
        if self._recorder is None or self._recorder.ends_within(0 if has_waited else _SECONDS_AT_A_SAVE):
            self._finish()
        elif folder != self._output:
            with self._never_failing():
                set_aside(folder) if self._snapshot is None else put(self._snapshot, folder)

    def _finish(self) -> None:
        """Waits for the recorder, and gives the saved folders what it came to."""
        self._finish_first_check()
        recorder, self._recorder, outdated = self._recorder, None, self._snapshot
        if recorder is not None:
            self._snapshot = None
            with self._never_failing():
                found, self._snapshot = recorder.wait()
                self._say(found, "in the recorded rows")
        while self._waiting:
            with self._never_failing():
                put(self._snapshot, self._waiting.pop(0), outdated)

    def _calling_trainer(self) -> tuple[Any, str | None]:
        """Returns the trainer, and the checkpoint that it resumes. A callback is given neither."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            caller = frame.f_locals.get("self")
            if self in getattr(getattr(caller, "callback_handler", None), "callbacks", ()):
                return caller, frame.f_locals.get("resume_from_checkpoint")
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
        """Starts to record, or to record again if rows of a new kind have come since."""
        if self._sample is None or self._output is None or self._is_first_step or self._recorder is not None:
            return  # With no step taken, an older snapshot still holds.
        with self._never_failing():
            if (rows := self._sample.rows()) == self._recorded:
                return
            if not rows:
                _log.warning(
                    "ParityCallback can read no rows from these batches, and records only the tokenizer. "
                    "`parity check` will be incomplete."
                )
            self._recorded, self._recorder = rows, self._start(self._output, rows, False)

    def _start(self, output: Path, rows: list[Row], is_first_step: bool) -> Recorder:
        trainer, sample, tokenizer = self._trainer, self._sample, self._live_tokenizer()
        renderer = processor_of(trainer.data_collator) or trainer.processing_class
        holders = trainer, renderer, trainer.processing_class
        templates = (getattr(each, "chat_template", None) for each in holders)
        template = next((each for each in templates if isinstance(each, str)), None)
        saved = live_processor(self._tokenizer, trainer) or tokenizer
        job = Job(
            snapshot=str(output / SNAPSHOT),
            trainer=type(trainer).__name__,
            model=tokenizer.name_or_path,
            template=None if template == saved.chat_template else template,
            redact=not self._keeps_text,
            runs_own_code=type(tokenizer).__module__.startswith("transformers_modules."),
            saves_template=template in (getattr(each, "chat_template", None) for each in holders[1:]),
            is_first_step=is_first_step,
            withholds_findings=self._redacts or is_redacting(),
            served_as=self._served_as,
            untrained=self._untrained,
            adapter_obstacle=obstacle_in(trainer.model) if is_first_step else None,
            shows_all_arguments=sample is not None and sample.shows_all_arguments(is_first_step),
            shows_all_kinds=sample is not None and sample.shows_all_kinds,
            mixed=sample.mixed if sample else [],
            cut=sample.cut if sample else None,
        )
        return Recorder(write_job(job, saved, trainer.model, rows, self._earlier), job)

    def _stop_sampling(self) -> None:
        sample, self._sample = self._sample, None
        if sample is not None:
            with suppress(Exception):
                sample.close()

    @contextmanager
    def _first_step_never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.warning("ParityCallback could not check the first step: %s", self._reason(error))

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._stop_sampling()
        is_incomplete = self._snapshot is not None or self._recorder is not None
        outcome = "stopped looking for rows of other kinds" if is_incomplete else "wrote no snapshot"
        _log.warning("ParityCallback %s, and training is not affected: %s", outcome, self._reason(error))

    def _reason(self, error: Exception) -> str:
        # Another library's message may quote a row. That of the system names only a file.
        is_shown = self._keeps_text or isinstance(error, OSError)
        said = f"{type(error).__name__}: {error}" if is_shown else type(error).__name__
        return str(error) if isinstance(error, ParityError) else said
