"""Loads one run's model on each backend, on demand and once, and says how the reference reads it."""

import dataclasses
import shutil
from contextlib import suppress

from msgspec.structs import replace

from parity.backends import Loaded, LoadOptions, Pool, RefusedError, Traits, traits_of
from parity.backends.context import served_context
from parity.backends.serve_args import CONTEXT, ServeFlags
from parity.backends.sglang_args import read_sglang_flags
from parity.backends.spec import is_built_in
from parity.backends.table import TRANSFORMERS
from parity.compare.inspected import InspectedModel, Use, inspect_model
from parity.data.discovery import KINDS_WITH_IDS, Kind
from parity.errors import InputError, NotRunError
from parity.memo import once
from parity.models import Model, Profile, choose_profile
from parity.models.locate import model_in_folder
from parity.records.frames import NO_LIMIT
from parity.run.model_files import ModelFiles
from parity.run.target import Target


class Sides:
    def __init__(self, target: Target, pool: Pool, files: ModelFiles) -> None:
        self._target, self._pool, self._files = target, pool, files

    def load(self, backend: str, model: Model | None = None, *, reference: bool = False) -> Loaded:
        if model is None and traits_of(backend).takes_flags:
            model = self._files.served(backend)
        return self._pool.load(backend, model or self._files.model, self.load_options(), reference=reference)

    @once
    def load_options(self) -> LoadOptions:
        self.serve_flags()
        self.sglang_flags()
        return self._target.load_options

    @once
    def serve_flags(self) -> ServeFlags:
        """Returns the user's flags, with their files as they were when the first backend was loaded."""
        return self._target.serve_flags()

    @once
    def sglang_flags(self) -> ServeFlags:
        return read_sglang_flags(self._target.sglang_args)

    def chosen(self, backend: str) -> Loaded:
        """Returns the model on one of the run's backends, which may be the reference."""
        is_reference = backend == self._target.reference
        side = self.load(backend, reference=is_reference)
        if is_reference and side.traits.gives_only_counts:
            raise NotRunError(
                "it gives only token counts, and a reference must give IDs. Make it a --backend"
            )
        return side

    def plain_reference(self) -> Loaded:
        """Returns the reference without training's template arguments, which are no part of a snapshot."""
        self.reference()
        options = replace(self.load_options(), template_kwargs="{}")
        return self._pool.load(self._target.reference, self._files.model, options, reference=True)

    def traits(self, backend: str) -> Traits:
        """Returns a backend's traits. A plug-in has to be started to declare them, and no other is."""
        if not is_built_in(backend):
            with suppress(NotRunError):
                return self.chosen(backend).traits
        return traits_of(backend)

    def reference(self) -> Loaded:
        try:
            return self.chosen(self._target.reference)
        except NotRunError as error:
            raise NotRunError(f"the reference, {self._target.reference}, did not run: {error}") from None

    @once
    def inspected(self) -> InspectedModel:
        """Returns the model as the reference reads it, or as transformers does if that cannot say."""
        side = self.reference()
        if side.refusal is not None or side.info.reads != "transformers":
            side = self.load(TRANSFORMERS, reference=True)
        source = self._target.serve_flags().source_of_stop_ids()
        found = self._files.watch.find(source) if source else None
        has_baseline = self._target.base or self._files.release().names_a_baseline
        use = Use(
            kind=self._files.kind(), training_is_unknown=not has_baseline and self._training_is_unknown()
        )
        elsewhere = bool(self._target.serve_flags().value("--hf-config-path"))
        return dataclasses.replace(
            inspect_model(side), source_of_stop_ids=found, has_config_elsewhere=elsewhere, use=use
        )

    def _training_is_unknown(self) -> bool:
        """A reference that the user chose stands for training, and an adapter is younger than its base."""
        target, files = self._target, self._files
        is_told = target.reference != TRANSFORMERS or target.trained or files.snapshot()
        return not is_told and files.release().kind == "model"

    def of_base(self, base: Model) -> Loaded:
        """Returns a base model, loaded by the same backend that `inspected` reads this model with."""
        return self.load(self.inspected().side.name, base, reference=True)

    @once
    def profile(self) -> Profile:
        inspected, pipeline = self.inspected(), self.inspected().pipeline
        added = {token.content: token.id for token in inspected.facts.added_tokens}
        choice = self._target.profile or self._files.release().profile
        profile = choose_profile(
            choice, self._files.model, inspected.facts, pipeline.token_id if pipeline else added.get
        )
        return replace(profile, context=self._target.context or profile.context)

    @once
    def inspected_for(self, kind: Kind) -> InspectedModel:
        """Returns the model as the reference reads it, with what judging one kind of data depends on."""
        profile = None
        if kind == "table" or self._target.profile:
            profile = self.profile()
        elif kind in KINDS_WITH_IDS:
            with suppress(InputError):  # A model with no EOS has no profile, and so no frames.
                profile = self.profile()
        context, flag = self._context_of(kind)
        use = Use(context=context, context_flag=flag, served_as=self._target.served_as, profile=profile)
        use = replace(use, kind=self._files.kind(), apis=tuple(self._target.apis))
        if kind != "table":  # A table is for a training that is still to come.
            use = replace(use, training_is_unknown=self._training_is_unknown())
        return dataclasses.replace(self.inspected(), use=use)

    def _context_of(self, kind: Kind) -> tuple[int, str]:
        """Returns how many tokens fit, and the flag that raises that. The profile sets it for tables."""
        chosen = self.profile().context if kind == "table" or self._target.profile else self._target.context
        if chosen:
            # No flag of ours makes a server take more than its own flag allows.
            served = kind != "table" and self.serve_flags().value(CONTEXT) and self._served_context()
            return (served, CONTEXT) if served and served <= chosen else (chosen, "--context")
        if served := self._served_context():
            return served, CONTEXT
        limits = (self._files.model.context_length(), self.inspected().facts.options.get("model_max_length"))
        return next((each for each in limits if isinstance(each, int) and each > 0), NO_LIMIT), "--context"

    @once
    def _served_context(self) -> int | None:
        return served_context(dict.fromkeys([self._target.reference, *self._target.backends]), self.chosen)

    @once
    def saved_copy(self) -> Model:
        """Returns a copy as a training job would leave it: saved by transformers, beside the configs."""
        side = self.inspected().side
        assert isinstance(side, Loaded)
        try:
            side.save(folder := self._pool.new_folder())
            for name in {"config.json", "generation_config.json"} & set(self._files.model.files):
                shutil.copyfile(self._files.model.folder / name, folder / name)
        except RefusedError as error:
            raise NotRunError(f"{side.name} cannot save the tokenizer: {error}") from None
        except OSError as failure:  # We write a cached copy ourselves, perhaps to a full disk.
            raise NotRunError(f"{side.name} cannot save the tokenizer: {failure.strerror}") from None
        return dataclasses.replace(model_in_folder(folder, self._files.model.name), cached=self._pool.cached)
