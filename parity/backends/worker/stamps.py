"""Tells which files a worker's answers came from, and whether those are still as they were."""

from __future__ import annotations

import hashlib
import os
import site
import stat
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import source_from_cache

from . import reads

CHANGED = "changed while it was in use"
_STARTED = time.time_ns()
_IMPORTABLE = (".py", ".so", ".pth", ".dist-info", ".egg-info")
_OF_THE_KERNEL = ("/proc/", "/sys/", "/dev/")
_reported: set[str] = set()
_at_start: dict[str, str] = {}


def stamp(path: str) -> str:
    """A folder's stamp follows what can be imported from it, so that a new package or plugin counts."""
    try:
        status = os.stat(path)  # noqa: PTH116 (there are thousands, and Path takes three times as long)
        if not stat.S_ISDIR(status.st_mode):
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
        names = sorted(os.listdir(path))  # noqa: PTH208
    except OSError:
        return "absent"
    importable = [name for name in names if name.endswith(_IMPORTABLE) or _is_package(path, name)]
    # Installing the same version from another checkout changes only what a .pth file says.
    pointers = [stamp(f"{path}/{name}") for name in names if name.endswith(".pth")]
    # A package that failed to import has no stamps of its own, and installing it again may mend it.
    installs = [stamp(f"{path}/{name}/RECORD") for name in names if name.endswith(".dist-info")]
    return hashlib.sha256(ascii([importable, pointers, installs]).encode()).hexdigest()


def _is_package(folder: str, name: str) -> bool:
    return os.path.exists(f"{folder}/{name}/__init__.py")  # noqa: PTH110


def _import_folders() -> list[str]:
    # The user's folder joins `sys.path` only once it exists, and then hides what the system has.
    return [each for each in (*sys.path, site.ENABLE_USER_SITE and site.USER_SITE) if isinstance(each, str)]


def stamp_import_folders() -> None:
    """A package may be installed or removed while the libraries load, and no file's times would show it."""
    _at_start.update((each, stamp(each)) for each in _import_folders())


def newly_imported() -> dict[str, str]:
    """Returns the stamp of each library file and each import folder that no earlier call has returned."""
    # This is asked after each request, and vLLM has thousands of modules.
    names = set(sys.modules) - _reported
    files = [*module_files(names), *_newly_read()]
    python = (sys.executable, f"{sys.prefix}/pyvenv.cfg")  # That file may shut out the system's packages.
    paths = {each for each in (*files, *_import_folders(), *python) if isinstance(each, str)} - _reported
    _reported.update(paths, (name for name in names if sys.modules.get(name) is not None))
    return stamps_in_use(path for path in paths if not path.startswith(tempfile.gettempdir()))


def _newly_read() -> list[str]:
    """Returns the libraries' files that were opened, such as their data and modules that failed to import."""
    opened = reads.files.copy()
    reads.files.difference_update(opened)
    if not opened:
        return []
    # An editable install may lie outside `sys.path`.
    tops = module_files(name for name in list(sys.modules) if "." not in name)
    packages = (os.path.dirname(each) for each in tops if each.endswith("__init__.py"))  # noqa: PTH120
    homes = tuple(f"{each}/" for each in (*sys.path, *packages))
    counted = (each for each in opened if each.startswith(homes) or each in reads.files_at_start)
    return [_source_of(each) for each in counted if not each.startswith(_OF_THE_KERNEL)]


def _source_of(path: str) -> str:
    """Bytecode comes and goes, and follows its source."""
    with suppress(ValueError):
        return source_from_cache(path)
    return path


def module_files(names: Iterable[str]) -> list[str]:
    # Through `__dict__`, since a lazy module would import something when it is asked for an attribute.
    files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names)
    return [each for each in files if isinstance(each, str)]


def stamps_in_use(paths: Iterable[str]) -> dict[str, str]:
    """A file that was replaced after this process began may not be the one that it imported."""
    stamps = {path: _at_start.get(path) or stamp(path) for path in paths}
    return {path: CHANGED if _is_newer_than_us(path) else found for path, found in stamps.items()}


def _is_newer_than_us(path: str) -> bool:
    """An installer may keep a file's old time of modification, but not its time of change."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return False
    return not stat.S_ISDIR(status.st_mode) and _STARTED <= status.st_ctime_ns <= time.time_ns()
