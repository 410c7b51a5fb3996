"""Finds the folders of one run: the model, what is served with it, and its base."""

from typing import TYPE_CHECKING

from parity.errors import InputError, ModelUnavailableError
from parity.memo import once
from parity.models import Model
from parity.models.release import Release, find_baseline, resolve_release
from parity.models.watch import Watch
from parity.records import TableOptions
from parity.run.target import Target

if TYPE_CHECKING:
    pass


class ModelFiles:
    def __init__(self, target: Target) -> None:
        self._target, self.watch = target, Watch()

    @once
    def release(self) -> Release:
        release = resolve_release(
            self._target.model, self._target.base, self._target.against is not None, self.watch.find
        )
        if self._target.against and self._target.base and release.served_base is None:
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
        if release.served_base is not None or self._target.base is None:
            return release.served_base or release.named_base
        return find_baseline(self._target.base, self.watch.find)

    def run_options(self) -> TableOptions | None:
        run = self.release().run
        if run is None:
            return None
        return TableOptions(run.mode, run.group_by, run.order_by, run.timestamp, run.max_sequences, run.route)
