"""The edits that a repair makes to a model's small files. They are held in memory until they are written."""

import json
import shutil
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from parity.models import Model
from parity.models.editing import ABSENT
from parity.models.files import MISTRAL_WEIGHTS, matches
from parity.storage import read_bytes
from parity.text import as_json

_MOST_COMPARED = 2_000


class Draft:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._documents: dict[str, dict[str, Any]] = {}
        self._files: dict[str, bytes | None] = {}
        self.edits: list[tuple[str, str]] = []
        """Each edit's file, and what was done to it."""

    def read(self, file: str, *keys: str) -> Any:
        value: Any = self._documents.get(file, self.model.settings(file))
        for key in keys:
            value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
        return value

    def set(self, file: str, *keys: str, to: Any) -> None:
        """Sets a key of a JSON file. With the value `ABSENT`, it removes that key."""
        if (was := self.read(file, *keys)) == to:
            return
        if file not in self._documents:
            self._documents[file] = deepcopy(self.model.settings(file))
        holder = self._documents[file]
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        if to == ABSENT:
            del holder[keys[-1]]
        else:
            holder[keys[-1]] = to
        self.edits.append((file, f"{'.'.join(keys)}: {_in_words(was, to)}"))

    def put(self, file: str, content: bytes | None, what: str = "put back") -> None:
        """Replaces a whole file. With no content, it removes that file."""
        if content != (read_bytes(self.model.folder / file) if file in self.model.files else None):
            self._documents.pop(file, None)
            self._files[file] = content
            self.edits.append((file, "removed" if content is None else what))

    @property
    def removed(self) -> list[str]:
        return [name for name, content in self._files.items() if content is None]

    def _names(self) -> Iterator[str]:
        for name in dict.fromkeys((*self.model.files, *self._files, *self._documents)):
            if name not in self.removed and not matches(name, MISTRAL_WEIGHTS):
                yield name

    def write(self, folder: Path) -> None:
        for name in self._names():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in self._documents:
                text = json.dumps(self._documents[name], indent=2, ensure_ascii=False)
                path.write_text(text + "\n", "utf-8")
            elif (content := self._files.get(name)) is not None:
                path.write_bytes(content)
            else:
                shutil.copyfile(self.model.folder / name, path)

    def write_as_served(self, folder: Path) -> None:
        """Also links to the weights, which the copy must fit. An empty file stands for any not fetched."""
        self.write(folder)
        mistral = [each for each in self.model.files if matches(each, MISTRAL_WEIGHTS)]
        for name in {*self.model.weights, *mistral}:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (self.model.folder / name).is_file():
                (folder / name).symlink_to(self.model.folder / name)
            else:
                (folder / name).touch()


def _name_of(entry: Any) -> Any:
    return entry.get("content", entry) if isinstance(entry, dict) else entry


def _in_words(was: Any, now: Any) -> str:
    if ABSENT in (was, now):
        return f"added as {as_json(now, 100)}" if was == ABSENT else f"removed (it was {as_json(was, 100)})"
    if isinstance(was, list) and isinstance(now, list) and max(len(was), len(now)) <= _MOST_COMPARED:
        gone, new = [each for each in was if each not in now], [each for each in now if each not in was]
        moves = (("removed", list(map(_name_of, gone))), ("added", list(map(_name_of, new))))
        if moves[0][1] == moves[1][1]:  # The same tokens have other flags.
            moves = (("removed", gone), ("added", new))
        if said := [f"{verb} {as_json(each, 300)}" for verb, each in moves if each]:
            return ", ".join(said)
    if isinstance(was, list | dict) and isinstance(now, list | dict) and min(len(was), len(now)) > 20:
        return f"replaced ({len(was):,} entries, now {len(now):,})"
    return f"{as_json(was, 100)} becomes {as_json(now, 100)}"
