"""Watches what a trainer feeds the model: its first rows, and one of each other kind that it has."""

from collections.abc import Callable, Iterable, Sized
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from parity.callback import sources
from parity.callback.batches import PER_TOKEN, Row, rows_of, spellings
from parity.callback.generations import generated_rows
from parity.callback.packing import before_packing
from parity.callback.pooling import watching_pairs
from parity.callback.variety import (
    Variety,
    length_of,
    lengths_of,
    mixed_in,
    rare_records,
    records_with,
    search_step,
)
from parity.cases.trained_row import CONTINUED, REJECTED, SCORED
from parity.data import ReadOptions
from parity.scratch import ScratchFolder

MOST_TOKENS = 1_000_000
_SEARCHED_TOKENS, _SEARCHED_AT_THE_FIRST_STEP = 500_000_000, 30_000_000
_MOST_RECORDS = 10_000_000
_ENV = "environment"
_ONLY_PAD = ("trl.", "transformers.", "llamafactory.")
"""The collators of these packages keep a data set's labels."""


class Sample:
    """It never asks the loader for a batch, since that would use up a stream and draw random numbers."""

    def __init__(
        self,
        trainer: Any,
        tokenizer: Any,
        most_rows: int,
        untrained: Iterable[int] = (),
        is_resumed: bool = False,
    ) -> None:
        self._trainer, self._most_rows, args = trainer, most_rows, trainer.args
        self._wanted_rows, self._is_resumed = most_rows, is_resumed
        self._classes = frozenset(each.__name__ for each in type(trainer).__mro__)
        self._text_field = getattr(args, "dataset_text_field", None) or "text"
        self._added, self._size = frozenset(tokenizer.added_tokens_decoder), len(tokenizer)
        self._untrained = frozenset(untrained) - {tokenizer.pad_token_id}
        self._generates = hasattr(trainer, "_generate_and_score_completions") and hasattr(
            trainer, "_generate"
        )
        self._packs = bool(getattr(args, "packing", False))
        self._splits = self._packs and getattr(args, "packing_strategy", "bfd") not in ("bfd", "ffd")
        self._unpacked = before_packing(trainer)
        self._data = trainer.train_dataset if self._unpacked is None else self._unpacked
        self._layouts = [] if self._generates else sources.id_columns(self._data)
        is_cut_later = self._unpacked is not None or ("input_ids",) not in self._layouts
        self._limit = getattr(args, "max_length", None) if is_cut_later else None
        self._rows: list[Row] = []
        self._tokens = 0
        self._sources = sources.Sources()
        self._searched = (0, 0)
        self._variety = Variety(self._added, self._untrained)
        self._streamed = Variety(self._added)
        """Is shown the prompts of a resumed stream, with those that are dropped and so never sampled for."""
        self._generated: list[Row] = []
        self._notes: Path | None = None
        self._is_replayed = False
        """A stream is resumed by collating its earlier batches again, and dropping them."""
        self._is_shuffled = False
        self._undo = ExitStack()

    def watch(self, loader: Any, on_error: Callable[[Exception], None]) -> None:
        step, generate = self._trainer.training_step, getattr(self._trainer, "_generate", None)

        def training_step(model: Any, inputs: Any, *rest: Any, **options: Any) -> Any:
            try:
                self._take(() if self.is_full else rows_of(inputs, self._classes))
            except Exception as error:
                on_error(error)
            if not self.is_full and "CrossEncoderTrainer" in self._classes:
                with watching_pairs(self._trainer.model, self._take, on_error):
                    return step(model, inputs, *rest, **options)
            return step(model, inputs, *rest, **options)

        def _generate(prompts: Any, *rest: Any, **options: Any) -> Any:
            result = generate(prompts, *rest, **options)  # type: ignore[misc]
            try:
                if self._trainer.model.training:
                    self._take(rows := list(generated_rows(self._trainer, prompts, result, self._size)))
                    self._generated += filter(self._variety.add, rows)
            except Exception as error:
                on_error(error)
            return result

        def collate_fn(examples: Any) -> Any:
            with suppress(Exception):
                for each in examples:
                    self._streamed.add({"input_ids": [], "prompt": each["prompt"], "tools": each.get(_ENV)})
            return collate(examples)

        loader = getattr(loader, "base_dataloader", loader)
        self._is_shuffled = _shuffles(loader)
        if self._generates:
            self._replace(self._trainer, "_generate", _generate)
            if self._is_resumed and not isinstance(self._data, Sized):
                collate = loader.collate_fn
                self._replace(loader, "collate_fn", collate_fn)
            return
        self._replace(self._trainer, "training_step", training_step)
        if not self._layouts and hasattr(loader, "collate_fn"):
            self._notes = self._undo.enter_context(ScratchFolder()).path
            self._is_replayed = not isinstance(self._data, Sized)
            # One process may collate the batches of all.
            rows = self._most_rows * self._trainer.args.world_size
            noting = sources.NotingCollator(
                loader.collate_fn, self._notes, self._text_field, rows, self._classes, self._variety
            )
            self._replace(loader, "collate_fn", noting)

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, getattr(owner, name))
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, value)

    @property
    def is_full(self) -> bool:
        return len(self._rows) >= self._most_rows or self._tokens >= MOST_TOKENS

    @property
    def shows_all_kinds(self) -> bool:
        if self._rare_in_table:
            return (
                search_step(self._data.data.table, sources.source_columns(self._data, self._text_field)) == 1
            )
        return self._is_replayed and not self._splits

    def shows_all_arguments(self, is_first_step: bool) -> bool:
        """Tells whether rows that all differ from those before resuming show a change, and no chance."""
        has_enough = self._notes is not None and not self._splits and not is_first_step
        return self._generates or bool(self._rare_in_table) or self.shows_all_kinds or has_enough

    @property
    def mixed(self) -> list[str]:
        """What the data set may have several of, if a resumed run's rows may show only a later part of it."""
        return self._streamed.mixed or self._mixed_in_table

    @cached_property
    def _mixed_in_table(self) -> list[str]:
        table = getattr(getattr(self._data, "data", None), "table", None)
        is_stream = not isinstance(self._data, Sized)
        if not self._is_resumed or is_stream or self._rare_in_table:
            return []
        columns = [] if table is None else sources.source_columns(self._data, self._text_field)
        if self._generates and table is not None:
            columns = [each for each in ("prompt", _ENV) if each in table.column_names]
        # Only the user's code knows these rows, and it may give them sorted.
        if not self._is_shuffled and (not columns or self._data.format["type"] == "custom"):
            return ["system", "tools"] + ["arguments"] * (not self._generates)
        return mixed_in(table.slice(0, _MOST_RECORDS), self._used, columns) if table and columns else []

    @property
    def cut(self) -> ReadOptions | None:
        collator = self._trainer.data_collator
        if self._classes.isdisjoint(("DPOTrainer", "KTOTrainer")) or not hasattr(collator, "max_length"):
            return None
        mode = getattr(collator, "truncation_mode", None)
        return ReadOptions(max_length=collator.max_length or 0, truncation_mode=mode)

    def _take(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if not self.is_full:
                self._rows.append(row)
                self._tokens += len(row["input_ids"])

    def rows(self, is_first_step: bool = False) -> list[Row]:
        """Returns the rows so far, each with its source if that can be had.

        After a call that is not for the first step, only rows of other kinds are added.
        """
        if not is_first_step:
            self._most_rows = min(self._most_rows, len(self._rows))
        if self._splits:
            first = self._documents or self._split_rows()
        else:
            self._find_sources(_SEARCHED_AT_THE_FIRST_STEP if is_first_step else _SEARCHED_TOKENS)
            # Under DeepSpeed Ulysses, this process is given only the start of each row.
            parallelism = getattr(self._trainer.args, "parallelism_config", None)
            is_sharded = (getattr(parallelism, "sp_size", None) or 1) > 1
            fed = self._rows
            if self._is_resumed and self._is_replayed and self._notes:
                # The dropped batches use up the notes, and only a noted row has its source.
                fed = sources.noted_rows(self._notes, sources.FIRST)[: len(fed)] or fed
            if hasattr(self._trainer, "lmbda"):  # GKD and its kin replace some batches with samples.
                fed = [
                    _as_sampled(row) if self._sources.keys().isdisjoint(spellings(row)) else row
                    for row in fed
                ]
            first = [{CONTINUED: is_sharded} | sources.with_source(row, self._sources) for row in fed]
        return first + self._of_other_kinds(first)

    def _find_sources(self, most_tokens: int) -> None:
        if self._searched == (len(self._rows), most_tokens):
            return
        self._searched = len(self._rows), most_tokens
        if self._notes is not None:
            self._sources = sources.noted_sources(self._notes)
        elif self._layouts and not (self._packs and self._unpacked is None):
            if self._collator_only_pads and not sources.source_columns(self._data, self._text_field):
                return
            rows = [row for row in self._rows if self._sources.keys().isdisjoint(spellings(row))]
            found = sources.sources_in_table(self._data, rows, self._text_field, self._limit, most_tokens)
            self._sources |= found

    def _of_other_kinds(self, first: list[Row]) -> list[Row]:
        if self._notes is not None:
            candidates = [] if self._splits else sources.noted_rows(self._notes, sources.RARE)
        elif self._sources or self._collator_only_pads:  # Otherwise the collator may change the IDs.
            candidates = self._generated + self._rare_in_table
        else:
            candidates = self._generated
        variety = Variety(self._added, self._untrained)
        for row in first:
            variety.add(row)
        longest = [row for row in sorted(candidates, key=length_of)[-1:] if variety.add(row)]
        return longest + _within_the_limit(filter(variety.is_new, candidates))

    @property
    def _collator_only_pads(self) -> bool:
        return type(self._trainer.data_collator).__module__.startswith(_ONLY_PAD)

    @cached_property
    def _used(self) -> Any:
        """The places in the Arrow table that a filter or a split has left to the data set."""
        indices = getattr(self._data, "_indices", None)
        if indices is None:
            return np.arange(min(len(self._data), _MOST_RECORDS))
        places = indices.column(0).to_numpy()
        return places[places < _MOST_RECORDS].astype(np.int64)

    @cached_property
    def _rare_in_table(self) -> list[Row]:
        is_hidden = self._packs and self._unpacked is None
        if not self._layouts or is_hidden or self._data.format["type"] == "custom" or not len(self._used):
            return []
        table, columns = self._data.data.table, sources.source_columns(self._data, self._text_field)
        table = table.slice(0, _MOST_RECORDS)
        lengths = np.max([sum(lengths_of(table[name]) for name in each) for each in self._layouts], axis=0)
        is_padded = "attention_mask" in table.column_names and lengths.min() == lengths.max()
        if is_padded and lengths.sum() < _SEARCHED_TOKENS:
            lengths = np.concatenate([sources.sums_of([each]) for each in table["attention_mask"].chunks])
        longest = int(self._used[lengths[self._used].argmax()])
        places = rare_records(table, self._used, columns, self._layouts, self._added)
        places += records_with(
            table, self._used, set().union(*self._layouts), self._untrained, _SEARCHED_TOKENS
        )
        return [row for place in dict.fromkeys([longest, *places]) for row in self._as_fed(place)]

    def _as_fed(self, place: int) -> list[Row]:
        """Returns a record's rows as the trainer would feed them. No code of the user's is run for that."""
        keeps_end = getattr(self._trainer.args, "truncation_mode", None) == "keep_end" and not self._packs
        kept = slice(-self._limit, None) if self._limit and keeps_end else slice(self._limit)
        rows = []
        for columns, source in sources.rows_at(self._data, place, self._text_field):
            row = {name: columns[name][kept] for name in PER_TOKEN if columns.get(name) is not None}
            row |= {name: columns[name] for name in (REJECTED, SCORED) if name in columns}
            row[CONTINUED] = self._splits and len(row["input_ids"]) < len(columns["input_ids"])
            if not (self._collator_only_pads and ("labels" in row or REJECTED in row)):
                # Its loss mask is not known, so only its IDs are compared.
                row |= {"labels": [-100] * len(row["input_ids"]), "shift_labels": None, CONTINUED: True}
            rows.append(row | source)
        return rows

    @cached_property
    def _documents(self) -> list[Row]:
        """Packing that splits documents leaves pieces with no source, so whole documents stand for them."""
        if self._unpacked is None or not self._collator_only_pads:
            return []
        places = self._used[: self._wanted_rows].tolist()
        rows = _within_the_limit(row for place in places for row in self._as_fed(place))
        return [] if all(row[CONTINUED] for row in rows) else rows

    def _split_rows(self) -> list[Row]:
        """Pieces can be compared only in their order.

        The batches are shuffled. TRL's own collator only pads, so the data set's first rows stand for them.
        """
        args, dataset = self._trainer.args, self._trainer.train_dataset
        if self._layouts and self._collator_only_pads:
            table, count = dataset.data.table, min(self._wanted_rows, MOST_TOKENS // args.max_length + 1)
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


def _shuffles(loader: Any) -> bool:
    """accelerate wraps a loader's sampler in others."""
    while (inner := getattr(loader, "batch_sampler", None)) is not None:
        loader = inner
    sampler = getattr(loader, "sampler", None)
    return "Random" in type(sampler).__name__ or getattr(sampler, "shuffle", None) is True


def _as_sampled(row: Row) -> Row:
    return row | {"token_loss_mask": [1] * len(row["input_ids"])}


def _within_the_limit(rows: Iterable[Row]) -> list[Row]:
    kept, tokens = [], 0
    for row in rows:
        kept.append(row)
        if (tokens := tokens + len(row["input_ids"])) >= MOST_TOKENS:
            break
    return kept
