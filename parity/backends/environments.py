"""The virtual environments of `hf==VERSION` and `vllm==VERSION`, which are built once and kept in the cache.

Each has a lock file. Runs that use it share the lock, and whoever builds or removes it holds the lock alone.
It is complete only once it has its marker, so one that was interrupted is built again.
"""

import fcntl
import os
import platform
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from parity.backends.installer import POLL_SECONDS, Installer
from parity.backends.table import SGLANG, TRANSFORMERS, VLLM
from parity.errors import InputError, NotRunError
from parity.storage import CACHE_VARIABLE, cache_folder, write_atomically
from parity.text import visible

PACKAGES = {TRANSFORMERS: "transformers", VLLM: "vllm"}
"""The library of each backend that can be given a version."""
_ALSO_NEEDED = {TRANSFORMERS: ("jinja2", "sentencepiece", "protobuf")}
"""transformers does not require these, though it renders chats and reads tokenizer.model with them."""
_OF_SGLANG = """
    transformers==5.19.0 tokenizers==0.23.2 openai==2.8.0 torch==2.14.0 xgrammar==0.2.9 aiohttp blake3
    cloudpickle compressed-tensors dill einops fastapi gguf jsonschema meteorjson mistral-common msgspec
    nvidia-ml-py openai-harmony partial-json-parser pillow prometheus-client protobuf psutil pybase64
    python-dateutil python-multipart pyzmq requests scipy sentencepiece setproctitle soundfile tiktoken
    torchvision uvicorn uvloop watchfiles xxhash zstandard grpcio fastokens==0.3.5
"""
"""What its routes import. They stand in for its own requirements, most of which are GPU kernels."""
_LIBRARIES = PACKAGES | {SGLANG: "sglang"}
_MARKER = "parity-ready"
_FOLDER_NAME = re.compile(rf"({'|'.join(_LIBRARIES)})-(\d[\w.!+]*)-(\w+-\d+)-\w+")
_LONGEST_VERSION = 64


def parse_version(text: str, where: str) -> Version:
    """Spells 5.1 as 5.1.0, so that one release has one environment."""
    with suppress(InvalidVersion):
        if len(text) <= _LONGEST_VERSION and text == text.strip():
            version = Version(text)
            base = version.base_version
            return Version(base + ".0" * (3 - len(version.release)) + str(version).removeprefix(base))
    raise InputError(f"{where}: that is not a version. Name one release, as in 4.57.6.")


def environments_folder() -> Path:
    return cache_folder().absolute() / "environments"


class Pin(NamedTuple):
    """One release of a backend's library."""

    kind: str
    version: Version

    @property
    def name(self) -> str:
        return f"{self.kind}=={self.version}"

    @property
    def requirements(self) -> tuple[str, ...]:
        return f"{_LIBRARIES[self.kind]}=={self.version}", *_ALSO_NEEDED.get(self.kind, ())

    @property
    def folder(self) -> Path:
        python = f"{sys.implementation.cache_tag}-{platform.machine()}"
        return environments_folder() / f"{self.kind}-{self.version}-{python}"

    @property
    def is_installed(self) -> bool:
        """Its python is a link, and the interpreter behind that may have been removed."""
        return (self.folder / _MARKER).exists() and (self.folder / "bin" / "python").exists()


SGLANG_PIN = Pin(SGLANG, Version("1.0.1"))
"""Plain `sglang` runs on this, unless SGLang is installed beside us."""


def announcement(pin: Pin) -> str:
    return f"installing {' '.join(pin.requirements)}, with dependencies, in {pin.folder}"


class Lease:
    """Keeps one environment from being removed while a run uses it."""

    def __init__(self, pin: Pin, stop: threading.Event) -> None:
        """Builds it, unless it is there. Setting `stop` ends the wait."""
        self.python = str(pin.folder / "bin" / "python")
        try:
            pin.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = _open_lock(pin.folder)
            try:
                self._acquire(pin, stop)
            except BaseException:
                self.close()
                raise
        except OSError as error:
            raise NotRunError(
                f"it could not be installed in {pin.folder} ({error.strerror}). Set {CACHE_VARIABLE}"
            ) from None
        with suppress(OSError):  # The cache may be part of a read-only image.
            os.utime(pin.folder / _MARKER)

    def _acquire(self, pin: Pin, stop: threading.Event) -> None:
        has_waited = False
        while not (_try_lock(self._lock, fcntl.LOCK_SH) and pin.is_installed):
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            if _try_lock(self._lock, fcntl.LOCK_EX):
                if not pin.is_installed:
                    _build(pin, Installer(stop), self._lock)
                continue
            if not has_waited:
                _say(f"waiting for another run that is installing {pin.name}")
            has_waited = True
            if stop.wait(POLL_SECONDS):
                raise NotRunError("the run was stopped")

    def close(self) -> None:
        os.close(self._lock)


def _say(message: str) -> None:
    """Not through `logging`, which is off in CI."""
    print(f"parity: {visible(message)}", file=sys.stderr, flush=True)


def _open_lock(folder: Path) -> int:
    """A lock file is never removed, since another run may be waiting on it."""
    path = folder.with_name(f"{folder.name}.lock")
    is_read_only = path.exists() and not os.access(path, os.W_OK)
    return os.open(path, os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT, 0o666)


def _try_lock(lock: int, how: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, how | fcntl.LOCK_NB)
        return True
    return False


def _build(pin: Pin, installer: Installer, lock: int) -> None:
    folder, package = pin.folder, _LIBRARIES[pin.kind]
    _say(announcement(pin))
    try:
        _delete(folder)
        if pin == SGLANG_PIN:
            installer.install(folder, _OF_SGLANG.split(), lock)
            installer.add(folder, ["--no-deps", *pin.requirements], lock)
        else:
            installer.install(folder, pin.requirements, lock)
        sites = list(map(str, folder.glob("lib/*/site-packages")))
        installed = [Version(each.version) for each in distributions(name=package, path=sites)]
        if not any(pin.version in (each, Version(each.public)) for each in installed):
            raise NotRunError(f"uv's settings override the version of {package}. Remove that override")
        files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
        write_atomically(folder / _MARKER, b"%d" % sum(each.lstat().st_size for each in files))
    except (NotRunError, InputError) as error:
        raise NotRunError(f"it could not be installed: {error}") from None
    finally:
        if not pin.is_installed:
            shutil.rmtree(folder, ignore_errors=True)


def _delete(folder: Path) -> None:
    (folder / _MARKER).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


class Kept(NamedTuple):
    """An environment in the cache, for any Python."""

    pin: Pin
    python: str
    folder: Path
    used: float
    size: int | None
    """In bytes. It is None for one that is not complete."""

    def remove(self) -> bool:
        """Returns False, and leaves it, if a run is using or building it."""
        try:
            with os.fdopen(_open_lock(self.folder), "rb") as lock:
                if is_free := _try_lock(lock.fileno(), fcntl.LOCK_EX):
                    _delete(self.folder)
                return is_free
        except OSError as error:
            raise InputError(
                f"{self.folder} cannot be removed: {error.strerror}. Check its rights."
            ) from None


def kept_environments() -> list[Kept]:
    """Lists only the folders that are named as ours, since the cache may hold others."""
    with suppress(OSError):  # The cache may lie in another user's home.
        return sorted(_kept())
    return []


def _kept() -> Iterator[Kept]:
    for folder in environments_folder().glob("*"):
        named, marker = _FOLDER_NAME.fullmatch(folder.name), folder / _MARKER
        with suppress(OSError, ValueError):
            if named and folder.is_dir() and not folder.is_symlink():
                size = int(marker.read_text()) if marker.exists() else None
                used = (folder if size is None else marker).stat().st_mtime
                yield Kept(Pin(named[1], Version(named[2])), named[3], folder, used, size)
