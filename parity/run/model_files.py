"""Finds the files of one run: the model, what is served with it, its base and its snapshot."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from parity.backends.served_kind import served_kind
from parity.backends.sglang_args import read_sglang_flags
from parity.errors import ModelUnavailableError
from parity.memo import Cached, once, uncached
from parity.models import Model
from parity.models.files import SNAPSHOT
from parity.models.kind import ModelKind
from parity.models.release import Release, find_baseline, resolve_release
from parity.models.snapshot_place import snapshot_with
from parity.models.watch import Watch
from parity.records import TableOptions
from parity.run.served_files import (
    checked_flags,
    flags_of,
    loads_adapter,
    other_base_revision,
    with_trained_template,
)
from parity.run.target import Target

_ON_THE_HUB = re.compile(rf"([\w./-]+@[0-9a-f]{{40}})/{SNAPSHOT}")


class SnapshotFile(NamedTuple):
    path: Path
    name: str
    """What a report calls it, and what `--against` takes."""
    is_in_parent: bool = False


class ModelFiles:
    def __init__(
        self,
        target: Target,
        finds_snapshot: bool,
        new_folder: Callable[[], Path] | None = None,
        cached: Cached = uncached,
    ) -> None:
        """With `new_folder`, training's template may take the place of the folder's, as the flags say."""
        self._new_folder = new_folder
        self._target, self._finds_snapshot, self.watch = target, finds_snapshot, Watch(cached)

    @once
    def _find(self, name: str) -> Model:
        return self.watch.find(name)

    def found(self) -> Model:
        """Returns the folder as it was named, whatever its kind."""
        return self._find(self._target.model)

    @once
    def release(self) -> Release:
        target, has_snapshot = self._target, self.snapshot() is not None
        release = resolve_release(target.model, target.base, has_snapshot, self._find)
        if target.base is None and (other := other_base_revision(checked_flags(target), release)):
            return resolve_release(target.model, other, has_snapshot, self._find)
        return release

    @once
    def snapshot(self) -> SnapshotFile | None:
        """Returns the snapshot that was named, or else the one that travels with the model."""
        if named := self._target.against:
            on_hub = _ON_THE_HUB.fullmatch(named)
            return SnapshotFile(self._find(on_hub[1]).folder / SNAPSHOT if on_hub else Path(named), named)
        model = self.found()
        path = snapshot_with(model) if self._finds_snapshot else None
        if path is None:
            return None
        if model.hub_id:
            return SnapshotFile(path, f"{model.hub_id}@{model.revision}/{SNAPSHOT}")
        name = str(path) if Path(model.name).is_absolute() else os.path.relpath(path)
        return SnapshotFile(path, name, is_in_parent=path.parent != model.folder)

    def is_available(self) -> bool:
        """Tells whether the model can be had. If it cannot, each of its cells says so."""
        try:
            self.release()
        except ModelUnavailableError:
            return False
        return True

    @property
    def model(self) -> Model:
        return self._model()

    @once
    def _model(self) -> Model:
        model, snapshot = self.release().model, self.snapshot()
        if snapshot is None or self._new_folder is None:
            return model
        return with_trained_template(model, checked_flags(self._target), snapshot.path, self._new_folder)

    @once
    def served(self, backend: str) -> Model:
        """Returns the model that a server is started on. For an adapter that it loads, that is the base."""
        release = self.release()
        is_loaded = loads_adapter(flags_of(self._target, backend), release)
        return release.served_base if is_loaded and release.served_base else release.model

    @once
    def kind(self) -> ModelKind:
        """Returns what the model is served for. One that cannot be had is planned as a text model."""
        flags = self._target.serve_flags(), read_sglang_flags(self._target.sglang_args)
        return served_kind(self.model, *flags) if self.is_available() else "text"

    @once
    def base(self) -> Model | None:
        release = self.release()
        if release.served_base is not None or self._target.base is None:
            return release.served_base or release.named_base
        return find_baseline(self._target.base, self.watch.find)

    def run_options(self) -> TableOptions | None:
        run = self.release().run
        if run is None:
            return None
        return TableOptions(run.mode, run.group_by, run.order_by, run.timestamp, run.max_sequences, run.route)


def changed_files(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Returns the files that came, went or have another digest."""
    return sorted({name for name, _ in before.items() ^ after.items()})
