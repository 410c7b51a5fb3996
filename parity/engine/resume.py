"""Adds up the batches' tallies, and keeps the sum on disk so that an interrupted scan can go on."""

import time
from collections.abc import Callable, Iterable

from parity.engine import lengths
from parity.engine.checker import Settings
from parity.engine.store import Store, key_of
from parity.engine.tally import Tally

_SAVE_SECONDS = 2.0


class RunningTotal:
    def __init__(self, corpus_key: str, settings: Settings, store: Store, restart: bool) -> None:
        self._settings, self._store, self._key = settings, store, key_of(corpus_key, settings)
        saved = None if restart else store.get("progress", self._key, bytes)
        self.tally = Tally.from_bytes(saved) if saved else Tally()

    def add_all(self, tallies: Iterable[Tally], on_added: Callable[[Tally], None]) -> None:
        """Adds the tallies in order, and stops at the first in which the reference did not run."""
        total, settings, saved, is_whole = self.tally, self._settings, time.monotonic(), True
        try:
            for tally in tallies:
                if tally.not_run:
                    self._save()  # The next run starts at the batch that failed.
                is_whole = False
                if tally.part is not None:
                    lengths.join_part(total, tally.part, settings.room, settings.reference)
                total.add(tally)
                is_whole = True
                if settings.reference in total.not_run:
                    return
                if time.monotonic() - saved > _SAVE_SECONDS:
                    self._save()
                    saved = time.monotonic()
                on_added(total)
        except BaseException:
            if is_whole:
                self._save()
            raise

    def _save(self) -> None:
        if self.tally.batches and not self.tally.not_run:
            self._store.put("progress", self._key, self.tally.to_bytes())

    def finish(self) -> None:
        """Removes the saved progress of a scan that reached its end, so that the next one starts anew."""
        if not self.tally.not_run:
            self._store.remove("progress", self._key)
