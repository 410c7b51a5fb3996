"""Keeps this machine's absolute paths out of the files that people share.

In a report or a repro file, such a path is stored from the run's working directory, behind `.//`, or from
the home folder, behind `~//`. Reading the file gives the path back. A page only has the short form.
"""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from parity.report.schema import Report

_RUN_FOLDER = "run_folder"
"""The key of the run's working directory, as seen from the file."""
_HERE, _HOME = ".//", "~//"
_REST = r"""[^\s"'`,;:()\[\]]*(?<!\.)"""
_NOT_BEFORE = r"(?<![\w./~<>*$%)\]}-])"
_STORED = re.compile(rf"(?<![\w./])[.~]//{_REST}")
# These hold inputs, answers and templates, in which a slash starts no path.
_VERBATIM = {
    "case",
    "text",
    "pieces",
    "message",
    "template_kwargs",
    "baseline_settings",
    "bridges",
    "changes",
}


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return rewrite(value)
    if isinstance(value, list | tuple):
        return [_rewritten(each, rewrite) for each in value]
    if isinstance(value, dict):
        return {
            _rewritten(key, rewrite): each if key in _VERBATIM else _rewritten(each, rewrite)
            for key, each in value.items()
        }
    return value


def _is_near(path: str | Path, folder: Path) -> bool:
    return Path(path).parts[:2] == folder.parts[:2]


def _with_paths(value: object, spell: Callable[[str], str]) -> Any:
    @cache
    def spelled(path: str) -> str:
        # A route such as /v1/models starts in no folder of this machine.
        return spell(path) if path.strip("/") and os.path.lexists(Path(*Path(path).parts[:2])) else path

    # A path ends at a space, but for those in the working directory's own path.
    starts = "|".join(re.escape(str(folder)) for folder in (Path.cwd(), *Path.cwd().parents))
    absolute = re.compile(f"{_NOT_BEFORE}(?!//)(?:{starts}){_REST}")
    return _rewritten(msgspec.to_builtins(value), partial(absolute.sub, lambda found: spelled(found[0])))


def _stored(path: str, here: Path) -> str:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home may raise)
    is_nearer = here.is_relative_to(home) or Path(path).is_relative_to(here)
    mark, start = (_HOME, home) if Path(path).is_relative_to(home) and not is_nearer else (_HERE, here)
    relative = os.path.relpath(path, start)
    # A closing dot would be read as the end of a sentence.
    return mark + ("" if relative == "." else relative + "/" * (relative.endswith(".") or path.endswith("/")))


def _restored(stored: str, starts: list[Path]) -> str:
    rest = stored[len(_HERE) :]
    folders = [os.path.expanduser("~")] if stored.startswith(_HOME) else [*map(str, starts)]  # noqa: PTH111
    folders += ["/"] if rest.startswith("..") else []
    end = "/" * (rest.endswith("/") and not rest.endswith("./"))
    paths = [os.path.normpath(Path(folder, rest)) + end for folder in folders]
    return next(filter(os.path.lexists, paths), paths[0])


def for_storing(value: msgspec.Struct, file: Path) -> Any:
    """Returns the JSON of a report or a repro file that is to be written to `file`."""
    here, folder, stored = Path.cwd(), file.parent.resolve(), list[str]()

    def spell(path: str) -> str:
        stored.append(_stored(path, here))
        return stored[-1]

    document, run_folder = _with_paths(value, spell), _stored(str(here), folder)
    # From far away, the way to the working directory spells its whole path.
    is_discreet = _is_near(folder, here) or run_folder.startswith(_HOME)
    is_needed = is_discreet or any(each.startswith(f"{_HERE}..") for each in stored)
    document[_RUN_FOLDER] = run_folder if is_needed else None
    return document


def as_stored_in(document: dict[str, Any], file: Path) -> Any:
    """Gives a file's paths back. If it was moved, they are looked for from the working directory too."""
    starts = [Path.cwd()]
    if isinstance(run_folder := document.get(_RUN_FOLDER), str):
        starts.insert(0, Path(_restored(run_folder, [file.parent.resolve()])))
    restored = cache(partial(_restored, starts=starts))
    document = _rewritten(document, partial(_STORED.sub, lambda found: restored(found[0])))
    return document | {_RUN_FOLDER: None if starts[0] == starts[-1] else str(starts[0])}


def _short(path: str) -> str:
    if _is_near(path, Path.cwd()):
        return os.path.relpath(path)
    return "/".join(["...", *(Path(path).parts[2:][-2:] or [Path(path).name])])


def short_path(path: Path) -> str:
    return _short(str(path)) if path.is_absolute() else str(path)


def for_showing(report: Report) -> Report:
    """Returns a report for a page or a summary. A path far from here keeps only its last parts."""
    return msgspec.convert(_with_paths(report, _short), Report)
