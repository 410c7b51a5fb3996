"""Notices when a file that a run has hashed or read is written to before the run ends."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from parity.errors import InputError
from parity.memo import Cached, uncached
from parity.models import files
from parity.models.locate import Model, find_model, model_in_folder
from parity.models.release import folder_kind, release_digests, release_files

_State = Mapping[str, object]
"""Holds something for each file that changes when the file does."""


class Watch:
    def __init__(self, cached: Cached = uncached) -> None:
        """Only a watched model gets a cache, since nothing may be kept of a file that changed meanwhile."""
        self._cached = cached
        self._watched: list[tuple[str, Callable[[], _State], _State]] = []
        self._hashed: list[tuple[Model, _State]] = []
        self._change: str | None = None
        self._lock = threading.Lock()

    def find(self, name: str) -> Model:
        """Finds a model, an adapter, an artifact or a run, and watches it from before any file is read."""
        found = replace(find_model(name), cached=self._cached)
        self._watched.append((name, lambda: _stamps(_found_again(found)), _stamps(found)))
        self._hashed.append((found, release_digests(found)))
        return found

    def add_file(self, path: Path) -> None:
        def stamp() -> _State:
            return files.stamps(path.parent, [path.name])

        self._watched.append((str(path), stamp, stamp()))

    def change(self, hash_again: bool = False) -> str | None:
        """Says what has changed, if anything has. Hashing shows it where a file's times do not."""
        with self._lock:
            for name, read, before in self._watched:
                self._compare(name, before, read())
            for found, before in self._hashed if hash_again else ():
                try:
                    self._compare(found.name, before, release_digests(_found_again(found)))
                except InputError:
                    self._compare(found.name, before, {})
            return self._change

    def _compare(self, name: str, before: _State, now: _State) -> None:
        if self._change is None and now != before:
            changed = sorted(each for each in {*before, *now} if before.get(each) != now.get(each))
            self._change = (
                f"{name} was written to during the run ({', '.join(changed)}), so what was checked may "
                "not be what is there. Run it again when nothing writes there"
            )


def _found_again(found: Model) -> Model:
    # A hub model's folder holds one commit, and only those of its files that were fetched.
    return found if found.hub_id else model_in_folder(found.folder)


def _stamps(found: Model) -> _State:
    root, names = release_files(found)
    return {**dict.fromkeys(names, ()), **files.stamps(root, names), "its kind": folder_kind(found)}
