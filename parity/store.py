"""The cache on disk: one checksummed file for each entry, written by rename, so it needs no lock."""

import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec

from parity import __version__
from parity.errors import InputError
from parity.storage import CACHE_VARIABLE, cache_folder, create_private, digest

FORMAT_VERSION = 1
SIZE_VARIABLE = "PARITY_CACHE_GB"
Section = Literal["answers", "tokens", "records", "progress"]
SECTIONS: tuple[Section, ...] = get_args(Section)
GB = 10**9

_USUAL_LIMIT = 20 * GB
_SPARE_BYTES = GB
"""How much of the disk the cache leaves free."""
_HEADER = b"parity cache %d\n" % FORMAT_VERSION
_CHECKSUM_BYTES, _SIZE_BYTES = 32, 8
_ENTRY_NAME = "[0-9a-f]" * 2 + "/" + "[0-9a-f]" * 64 + "*"
_ABANDONED_SECONDS = 3600

T = TypeVar("T")


class Entry(NamedTuple):
    used: float
    size: int
    section: Section
    path: Path


def size_limit() -> int:
    given = os.environ.get(SIZE_VARIABLE)
    with suppress(ValueError, OverflowError):
        if (limit := int(float(given) * GB) if given else _USUAL_LIMIT) >= 0:
            return limit
    raise InputError(f"{SIZE_VARIABLE} is {given!r}. Give the cache's size in gigabytes, as in 20.")


@cache
def code_version() -> str:
    """Digests the code that makes entries. A checkout changes without changing its release number."""
    package = Path(__file__).parent
    sources = sorted(package.rglob("*.py"))
    return digest([__version__, *(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)])


def usable_folder() -> Path | None:
    """Returns the folder for a `Store`, or None for a user who has none."""
    with suppress(InputError):
        return cache_folder()
    return None


def key_of(*parts: object) -> str:
    return digest([FORMAT_VERSION, code_version(), *parts])


def compressed(content: bytes) -> bytes:
    import pyarrow as pa

    return len(content).to_bytes(_SIZE_BYTES) + bytes(pa.compress(content, "lz4", asbytes=True))


def decompressed(packed: bytes) -> bytes:
    import pyarrow as pa

    size, body = int.from_bytes(packed[:_SIZE_BYTES]), memoryview(packed)[_SIZE_BYTES:]
    return bytes(pa.decompress(body, size, "lz4", asbytes=True))


class Store:
    """No fault of the cache stops a run: what cannot be read or written is computed."""

    def __init__(self, folder: Path | None, warn: Callable[[str], None] = lambda message: None) -> None:
        """With no folder, it keeps nothing."""
        self.folder, self._warn = folder, warn
        self._limit, self._in_use = size_limit(), 0
        self.is_writing = folder is not None

    def _path(self, section: Section, key: str) -> Path:
        assert self.folder is not None
        return self.folder / section / key[:2] / key

    def get(self, section: Section, key: str, kind: type[T]) -> T | None:
        if self.folder is None:
            return None
        path = self._path(section, key)
        try:
            content = memoryview(path.read_bytes())
            body = content[len(_HEADER) + _CHECKSUM_BYTES :]
            if content[: len(content) - len(body)] != _HEADER + _checksum(key, body):
                return None
            value = msgspec.msgpack.decode(body, type=kind)
        except (OSError, msgspec.DecodeError):
            return None
        self._in_use += len(content)
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, section: Section, key: str, value: object) -> None:
        if not self.is_writing:
            return None
        path, body = self._path(section, key), msgspec.msgpack.encode(value)
        if section != "progress":
            self._in_use += len(body)
            # Pushing out this scan's own first entries would leave nothing for the next one.
            if self._in_use > self._limit:
                return self._stop(f"the cache is full. Raise {SIZE_VARIABLE} to keep the rest")
        draft = path.with_name(f"{key}.{secrets.token_hex(4)}.tmp")
        try:
            # Entries spell the user's data, so they are the user's alone.
            path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            if shutil.disk_usage(path.parent).free < _SPARE_BYTES:
                return self._stop(f"the disk of {self.folder} is nearly full, so nothing more is kept there")
            try:
                create_private(draft)
                draft.write_bytes(_HEADER + _checksum(key, body) + body)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            self._stop(f"{self.folder} cannot be written ({error.strerror}). Set {CACHE_VARIABLE}")

    def _stop(self, reason: str) -> None:
        if self.is_writing:
            self.is_writing = False
            self._warn(reason)

    def remove(self, section: Section, key: str) -> None:
        if self.folder is not None:
            with suppress(OSError):
                self._path(section, key).unlink()

    def entries(self) -> Iterator[Entry]:
        """Yields only the files that are named as ours, since the folder may hold others."""
        for section in SECTIONS:
            with suppress(OSError):  # It may lie in another user's home, or be removed meanwhile.
                for path in (self.folder / section).glob(_ENTRY_NAME) if self.folder else ():
                    with suppress(OSError):
                        status = path.stat()
                        yield Entry(status.st_mtime, status.st_size, section, path)

    def prune(self, most_bytes: float, unused_seconds: float | None = None) -> list[Entry]:
        """Removes what was used longest ago, and drafts that a killed process left."""
        entries, removed, now = sorted(self.entries()), [], time.time()
        size = sum(entry.size for entry in entries)
        for entry in entries:
            lifetime = _ABANDONED_SECONDS if entry.path.suffix else unused_seconds
            if size > most_bytes or (lifetime is not None and now - entry.used > lifetime):
                with suppress(OSError):
                    entry.path.unlink()
                    size -= entry.size
                    removed.append(entry)
        return removed

    def trim(self) -> None:
        if self._in_use:
            self.prune(self._limit)


def _checksum(key: str, body: bytes | memoryview) -> bytes:
    """Digests an entry with its key, so that one under another's name counts as damaged."""
    state = hashlib.sha256(key.encode())
    state.update(body)
    return state.digest()
