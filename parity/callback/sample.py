"""Watches the batches that a trainer's steps are given, until it has seen enough of them."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from parity.callback.batches import PER_TOKEN, Row, rows_of
from parity.callback.sources import NotingCollator, holds_ids, noted_sources, sources_in_table, with_source
from parity.cases.trained_row import CONTINUED
from parity.scratch import ScratchFolder

MOST_TOKENS = 1_000_000


class Sample:
    """It never asks the loader for a batch, since that would use up a stream and draw random numbers."""

    def __init__(self, trainer: Any, most_rows: int) -> None:
        self._trainer, self._most_rows = trainer, most_rows
        self._text_field = getattr(trainer.args, "dataset_text_field", None) or "text"
        self._rows: list[Row] = []
        self._tokens = 0
        self._notes: Path | None = None
        self._undo = ExitStack()

    def watch(self, loader: Any, on_error: Callable[[Exception], None]) -> None:
        step = self._trainer.training_step

        def training_step(model: Any, inputs: Any, *rest: Any, **options: Any) -> Any:
            try:
                self._take(inputs)
            except Exception as error:
                on_error(error)
            return step(model, inputs, *rest, **options)

        self._replace(self._trainer, "training_step", training_step)
        loader = getattr(loader, "base_dataloader", loader)
        if not holds_ids(self._trainer.train_dataset) and hasattr(loader, "collate_fn"):
            self._notes = self._undo.enter_context(ScratchFolder()).path
            # One process may collate the batches of all.
            rows = self._most_rows * self._trainer.args.world_size
            self._replace(
                loader, "collate_fn", NotingCollator(loader.collate_fn, self._notes, self._text_field, rows)
            )

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, getattr(owner, name))
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, value)

    @property
    def is_full(self) -> bool:
        return len(self._rows) >= self._most_rows or self._tokens >= MOST_TOKENS

    def _take(self, batch: object) -> None:
        for row in () if self.is_full else rows_of(batch):
            if not self.is_full:
                self._rows.append(row)
                self._tokens += len(row["input_ids"])

    def rows(self) -> list[Row]:
        """Returns the rows so far, each with its source if that can be had."""
        args = self._trainer.args
        if getattr(args, "packing", False) and getattr(args, "packing_strategy", "bfd") not in ("bfd", "ffd"):
            return self._split_rows()
        if self._notes is not None:
            sources = noted_sources(self._notes)
        elif holds_ids(dataset := self._trainer.train_dataset):
            sources = sources_in_table(dataset, self._rows, self._text_field)
        else:
            sources = {}
        # Under DeepSpeed Ulysses, this process is given only the start of each row.
        is_sharded = (getattr(getattr(args, "parallelism_config", None), "sp_size", None) or 1) > 1
        return [with_source(row, sources) | {CONTINUED: is_sharded} for row in self._rows]

    def _split_rows(self) -> list[Row]:
        """Packing that splits documents leaves rows that can be compared only in their order.

        The batches are shuffled. TRL's own collator only pads, so the data set's first rows stand for them.
        """
        trainer, args, dataset = self._trainer, self._trainer.args, self._trainer.train_dataset
        if holds_ids(dataset) and type(trainer.data_collator).__module__.startswith("trl."):
            table, count = dataset.data.table, min(self._most_rows, MOST_TOKENS // args.max_length + 1)
            names = [name for name in table.column_names if name in (*PER_TOKEN, "seq_lengths")]
            rows, is_in_order = table.select(names).slice(0, count).to_pylist(), "seq_lengths" not in names
            if len(table) <= count:
                return list(rows)
        else:
            is_parallel = max(args.world_size, args.dataloader_num_workers) > 1
            is_mixed, rows = getattr(args, "shuffle_dataset", False) or is_parallel, self._rows
            is_in_order = self._notes is not None and not is_mixed and args.packing_strategy == "wrapped"
        return [row | {CONTINUED: row is rows[-1] or not is_in_order} for row in rows]

    def close(self) -> None:
        """Leaves the trainer and its loader as they were."""
        self._undo.close()
