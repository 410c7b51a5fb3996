"""Notes the files and the environment variables that Python code reads in this process."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterator
from typing import Any

files: set[str] = set()
files_at_start: set[str] = set()
"""What `sitecustomize` and the .pth files read."""
variables: set[str] = set()
_listed: dict[str, str] = {}


def _note_file(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_ACCMODE:
        files.add(os.fsdecode(arguments[0]))


class _NotingVariables(os._Environ):  # type: ignore[type-arg]
    def __iter__(self) -> Iterator[str]:
        for name in super().__iter__():
            _listed[name] = name
            yield name

    def __getitem__(self, name: str) -> Any:
        # A walk through all of them, as for proxies, would make each job's number in CI count.
        if isinstance(name, str) and _listed.get(name) is not name:
            variables.add(name)
        return super().__getitem__(name)


def watch() -> None:
    """Python must be started with `-S`, so that `sitecustomize` and the .pth files run only now."""
    sys.addaudithook(_note_file)
    os.environ.__class__ = _NotingVariables
    site.main()
    files_at_start.update(files)
