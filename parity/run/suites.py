"""Builds the cases of one run: the built-in suites, and the user's data where a snapshot stores it."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from parity.backends import RefusedError
from parity.cases import Stream
from parity.cases.suites import BUILT_IN, Suite, SuiteInputs, own_data, suites_for, tables
from parity.data import Dataset, read_chats, read_table, read_texts
from parity.data.datasets import read_all
from parity.data.discovery import Kind
from parity.errors import InputError, NotRunError
from parity.inputs import trained
from parity.memo import Cached, once
from parity.models.kind import GENERATING
from parity.records import Layout, arrange
from parity.run.collator_cut import with_collator_cut
from parity.run.model_files import ModelFiles
from parity.run.sides import Sides
from parity.run.target import TableFile, Target
from parity.storage import digest

RUN_SUITE = "run"
"""The name of the suite that is made of a table with the columns of a training run."""
_READERS = {"table": read_table, "chats": read_chats}


class Suites:
    def __init__(self, target: Target, files: ModelFiles, sides: Sides, cached: Cached) -> None:
        self._target, self._files, self._sides, self._cached = target, files, sides, cached

    def inputs(self) -> SuiteInputs:
        inspected, target = self._sides.inspected(), self._target
        side = inspected.side
        return SuiteInputs(
            inspected.facts,
            inspected.pipeline,
            side.encode,
            side.answer,
            self._sides.profile,
            target.seed,
            target.depth,
            target.route or "ids",
            self._files.kind(),
            self._files.model,
            apis=target.apis,
            cached=self._cached,
        )

    @once
    def dataset(self, name: str) -> Dataset[Any]:
        """Reads a data set whole, as a snapshot stores it. A check streams it instead."""
        kind, data = self._target.own_suites[name]
        if kind == "texts":
            return read_texts(data.sources, data.read_options, self._files.kind() not in GENERATING)
        if kind == "trained":
            is_pooling = self._files.kind() not in GENERATING
            options = with_collator_cut(data.read_options, self._files)
            return read_all(trained.open_trained(data.sources, options, is_pooling=is_pooling))
        dataset: Dataset[Any] = _READERS[kind](data.sources, data.read_options)  # type: ignore[assignment]
        return dataset

    @once
    def layout(self, name: str) -> Layout:
        data, table = self._target.own_suites[name][1], self.dataset(name)
        assert isinstance(data, TableFile)
        options = data.options(self._target.route, self._files.run_options())
        return arrange(table.items, options, table.name, table.place)

    @once
    def names(self) -> list[str]:
        """Returns the names of the suites that supply cases, in the order in which they run."""
        target = self._target
        of_run = [RUN_SUITE] if self._files.is_available() and self._files.release().run else []
        wanted = suites_for(self._files.kind(), target.apis) if target.suites is None else target.suites
        chosen = [name for name in BUILT_IN if name in wanted]
        return [*of_run, *target.own_suites, *chosen]

    def kind_of(self, suite: str) -> Kind | None:
        """Returns the kind of the user's data that a suite is made of. A built-in suite has none."""
        return self._target.own_suites[suite][0] if suite in self._target.own_suites else None

    @once
    def build(self, name: str) -> Suite:
        try:
            return self._made(name, self.inputs())
        except RefusedError as error:
            raise NotRunError(f"its cases cannot be built: {error}") from None

    def _made(self, name: str, inputs: SuiteInputs) -> Suite:
        if name in BUILT_IN:
            return self._built_in(name, inputs)
        if name == RUN_SUITE:
            return tables.own_suite(self._run_layout(), inputs)
        kind, dataset = self._target.own_suites[name][0], self.dataset(name)
        if kind == "table":
            values = digest(dataset.items.to_csv(index=False, lineterminator="\n"))
            return tables.own_suite(self.layout(name), inputs, values)
        if kind == "chats" and not inputs.facts.chat_templates:
            raise InputError(
                f"{self._files.model.name} has no chat template, so {dataset.name} cannot be used. "
                "Use --texts."
            )
        return (own_data.texts_suite if kind == "texts" else own_data.chats_suite)(dataset, inputs)

    def _built_in(self, name: str, inputs: SuiteInputs) -> Suite:
        if inputs.kind not in BUILT_IN[name].kinds:
            return Suite([], note=f"it does not concern {inputs.kind} models")
        try:
            suite = BUILT_IN[name].build(inputs)
        except InputError as error:
            has_profile = self._target.profile or self._files.release().profile
            if has_profile or inputs.facts.roles.keys() & {"eos", "sep"}:
                raise
            return Suite([], note=str(error))
        if inputs.kind in GENERATING:
            return suite
        return dataclasses.replace(
            suite, cases=[case for case in suite.cases if not isinstance(case, Stream)]
        )

    def _run_layout(self) -> Layout:
        run, options = self._files.release().run, self._files.run_options()
        assert run is not None and options is not None
        table = own_data.table_like(run.columns, run.group_by, [run.timestamp, run.order_by])
        options = replace(options, route=self._target.route or options.route)
        return arrange(table, options, "a table with the run's columns")
