"""The GGUF files of a release: which of them a run checked, and whether they are still the same."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from parity.backends.side import BackendInfo
from parity.backends.table import gguf_file_of
from parity.backends.worker.gguf_file import tokenizer_digest
from parity.models import Model

_MOST_NAMED = 5
_ELSEWHERE = "file:"
"""This goes before the path of a file that is not in the model's folder."""


def checked_ggufs(model: Model, backends: Iterable[BackendInfo]) -> dict[str, str]:
    """Returns the digest of each GGUF that a backend was started for, by its place in the model's folder."""
    checked, folder = {}, os.path.abspath(model.folder)  # noqa: PTH100 (the hub's files are links)
    for backend in backends:
        if backend.gguf and (file := gguf_file_of(backend.name)):
            path = Path(os.path.abspath(os.path.expanduser(file)))  # noqa: PTH100, PTH111
            name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else _ELSEWHERE + file
            checked[name] = backend.gguf.digest
    return checked


def changed_ggufs(model: Model, checked: Mapping[str, str]) -> Iterator[str]:
    for name, digest in checked.items():
        file = name.removeprefix(_ELSEWHERE)
        path = model.folder / file if file == name else Path(os.path.expanduser(file))  # noqa: PTH111
        if (now := tokenizer_digest(path)) == "":
            yield f"{file} was checked, and is now gone or unreadable"
        elif now != digest:
            yield f"the tokenizer or the template in {file} was changed after the check"


def about_unchecked_ggufs(model: Model, checked: Mapping[str, str]) -> str | None:
    """Names the folder's GGUFs that have a tokenizer which no checked one has, if there are any."""
    covered = (None, *checked.values())
    names = [name for name in model.ggufs if tokenizer_digest(model.folder / name) not in covered]
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return (
        f"{', '.join(names[:_MOST_NAMED])}{more} {'was' if len(names) == 1 else 'were'} not checked, and a "
        "GGUF has a tokenizer of its own. Add --backend gguf:FILE"
    )
