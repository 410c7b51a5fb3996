"""One model made ready: its files found, its reference loaded, its suites built. All on demand, and once."""

import dataclasses
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from parity.backends import Loaded, LoadOptions, Pool, RefusedError, Traits, traits_of
from parity.backends.context import served_context
from parity.backends.serve_args import ServeFlags
from parity.backends.spec import is_built_in
from parity.backends.table import TRANSFORMERS
from parity.cases.suites import BUILT_IN, Suite, SuiteInputs, own_data, tables
from parity.compare.inspected import InspectedModel, Use, inspect_model
from parity.data import Dataset, read_chats, read_examples, read_table
from parity.data.chunks import CHUNK_BYTES
from parity.data.datasets import read_all
from parity.data.discovery import KINDS_WITH_IDS, Kind
from parity.errors import InputError, ModelUnavailableError, NotRunError
from parity.inputs import trained
from parity.memo import once
from parity.models import Model, Profile, choose_profile
from parity.models.locate import model_in_folder
from parity.models.release import Release, find_baseline, resolve_release
from parity.models.watch import Watch
from parity.records import Layout, TableOptions, arrange
from parity.records.frames import NO_LIMIT
from parity.run.target import TableFile, Target
from parity.storage import digest

if TYPE_CHECKING:
    from pandas import DataFrame

RUN_SUITE = "run"
"""The name of the suite that is made of a table with the columns of a training run."""
_READERS = {"table": read_table, "texts": read_examples, "chats": read_chats}


class Session:
    def __init__(self, target: Target, pool: Pool, *, updates_snapshot: bool = False) -> None:
        self.target, self.pool = target, pool
        self.updates_snapshot, self.watch = updates_snapshot, Watch()

    @once
    def release(self) -> Release:
        release = resolve_release(
            self.target.model, self.target.base, self.target.against is not None, self.watch.find
        )
        if self.target.against and self.target.base and release.served_base is None:
            raise InputError(
                "A run has one baseline. Give a snapshot (against) or a base model (base), not both."
            )
        return release

    def is_available(self) -> bool:
        """Tells whether the model can be had. If it cannot, each of its cells says so."""
        try:
            self.release()
        except ModelUnavailableError:
            return False
        return True

    @property
    def model(self) -> Model:
        return self.release().model

    @once
    def base(self) -> Model | None:
        release = self.release()
        if release.served_base is not None or self.target.base is None:
            return release.served_base or release.named_base
        return find_baseline(self.target.base, self.watch.find)

    def load(self, backend: str, model: Model | None = None, *, reference: bool = False) -> Loaded:
        return self.pool.load(backend, model or self.model, self.load_options(), reference=reference)

    @once
    def load_options(self) -> LoadOptions:
        self.serve_flags()
        return self.target.load_options

    @once
    def serve_flags(self) -> ServeFlags:
        """Returns the user's flags, with their files as they were when the first backend was loaded."""
        return self.target.serve_flags()

    def plain_reference(self) -> Loaded:
        """Returns the reference without training's template arguments, which are no part of a snapshot."""
        self.reference()
        options = replace(self.load_options(), template_kwargs="{}")
        return self.pool.load(self.target.reference, self.model, options, reference=True)

    def traits(self, backend: str) -> Traits:
        """Returns a backend's traits. A plug-in has to be started to declare them, and no other is."""
        if not is_built_in(backend):
            with suppress(NotRunError):
                return self.load(backend, reference=backend == self.target.reference).traits
        return traits_of(backend)

    def reference(self) -> Loaded:
        try:
            return self.load(self.target.reference, reference=True)
        except NotRunError as error:
            raise NotRunError(f"the reference, {self.target.reference}, did not run: {error}") from None

    @once
    def inspected(self) -> InspectedModel:
        """Returns the model as the reference reads it, or as transformers does if that cannot say."""
        side = self.reference()
        if side.refusal is not None or side.info.reads != "transformers":
            side = self.load(TRANSFORMERS, reference=True)
        source = self.target.serve_flags().source_of_stop_ids()
        found = self.watch.find(source) if source else None
        return dataclasses.replace(inspect_model(side), source_of_stop_ids=found)

    @once
    def profile(self) -> Profile:
        inspected, pipeline = self.inspected(), self.inspected().pipeline
        added = {token.content: token.id for token in inspected.facts.added_tokens}
        choice = self.target.profile or self.release().profile
        profile = choose_profile(
            choice, self.model, inspected.facts, pipeline.token_id if pipeline else added.get
        )
        return replace(profile, context=self.target.context or profile.context)

    @once
    def inspected_for(self, kind: Kind) -> InspectedModel:
        """Returns the model as the reference reads it, with what judging one kind of data depends on."""
        profile = None
        if kind == "table" or self.target.profile:
            profile = self.profile()
        elif kind in KINDS_WITH_IDS:
            with suppress(InputError):  # A model with no EOS has no profile, and so no frames.
                profile = self.profile()
        use = Use(context=self._context_of(kind), served_as=self.target.served_as, profile=profile)
        return dataclasses.replace(self.inspected(), use=use)

    def _context_of(self, kind: Kind) -> int:
        """Returns how many tokens fit. Tables are held to the profile, and other rows to the model."""
        if kind == "table" or self.target.profile:
            return self.profile().context
        stated = self.inspected().facts.options.get("model_max_length")
        limits = (self.target.context, self._served_context(), self.model.context_length(), stated)
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), NO_LIMIT)

    @once
    def _served_context(self) -> int | None:
        reference = self.target.reference
        chosen = dict.fromkeys([reference, *self.target.backends])
        return served_context(chosen, lambda name: self.load(name, reference=name == reference))

    def run_options(self) -> TableOptions | None:
        run = self.release().run
        if run is None:
            return None
        return TableOptions(run.mode, run.group_by, run.order_by, run.timestamp, run.max_sequences, run.route)

    def suite_inputs(self) -> SuiteInputs:
        inspected, target = self.inspected(), self.target
        side = inspected.side
        return SuiteInputs(
            inspected.facts,
            inspected.pipeline,
            side.encode,
            side.answer,
            self.profile,
            target.seed,
            target.depth,
            target.route or "ids",
        )

    @once
    def dataset(self, name: str) -> Dataset[Any]:
        """Reads a data set whole, as a snapshot stores it. A check streams it instead."""
        kind, data = self.target.own_suites[name]
        if kind == "trained":
            return read_all(trained.KIND.open(data.sources, data.read_options, CHUNK_BYTES))
        dataset: Dataset[Any] = _READERS[kind](data.sources, data.read_options)  # type: ignore[assignment]
        return dataset

    @once
    def layout(self, name: str) -> Layout:
        data, table = self.target.own_suites[name][1], self.dataset(name)
        assert isinstance(data, TableFile)
        return arrange(
            table.items, data.options(self.target.route, self.run_options()), table.name, table.place
        )

    @once
    def suite_names(self) -> list[str]:
        """Returns the names of the suites that supply cases, in the order in which they run."""
        target = self.target
        of_run = [RUN_SUITE] if self.is_available() and self.release().run else []
        chosen = [name for name in BUILT_IN if target.suites is None or name in target.suites]
        return [*of_run, *target.own_suites, *chosen]

    def kind_of(self, suite: str) -> Kind | None:
        """Returns the kind of the user's data that a suite is made of. A built-in suite has none."""
        return self.target.own_suites[suite][0] if suite in self.target.own_suites else None

    @once
    def suite(self, name: str) -> Suite:
        try:
            return self._build(name, self.suite_inputs())
        except RefusedError as error:
            raise NotRunError(f"its cases cannot be built: {error}") from None

    def _build(self, name: str, inputs: SuiteInputs) -> Suite:
        if name in BUILT_IN:
            return self._built_in(name, inputs)
        if name == RUN_SUITE:
            return tables.own_suite(self._run_layout(), inputs)
        kind, dataset = self.target.own_suites[name][0], self.dataset(name)
        if kind == "table":
            return tables.own_suite(self.layout(name), inputs, _table_digest(dataset.items))
        if kind == "chats" and not inputs.facts.chat_templates:
            raise InputError(
                f"{self.model.name} has no chat template, so {dataset.name} cannot be rendered. Use --texts."
            )
        return (own_data.texts_suite if kind == "texts" else own_data.chats_suite)(dataset, inputs)

    def _built_in(self, name: str, inputs: SuiteInputs) -> Suite:
        try:
            return BUILT_IN[name].build(inputs)
        except InputError as error:
            if self.target.profile or self.release().profile or inputs.facts.roles.keys() & {"eos", "sep"}:
                raise
            return Suite([], note=str(error))

    def _run_layout(self) -> Layout:
        run, options = self.release().run, self.run_options()
        assert run is not None and options is not None
        table = own_data.table_like(run.columns, run.group_by, [run.timestamp, run.order_by])
        return arrange(
            table,
            replace(options, route=self.target.route or options.route),
            "a table with the run's columns",
        )

    @once
    def saved_copy(self) -> Model:
        """Returns a copy as a training job would leave it: saved by transformers, beside the configs."""
        folder, side = self.pool.new_folder(), self.inspected().side
        assert isinstance(side, Loaded)
        try:
            side.save(folder)
        except RefusedError as error:
            raise NotRunError(f"{side.name} cannot save the tokenizer: {error}") from None
        for name in {"config.json", "generation_config.json"} & set(self.model.files):
            shutil.copyfile(self.model.folder / name, folder / name)
        return model_in_folder(folder, self.model.name)


def _table_digest(table: "DataFrame") -> str:
    return digest(table.to_csv(index=False, lineterminator="\n"))
