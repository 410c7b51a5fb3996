"""One input file: its bytes, whatever the compression, and what was assumed in reading it."""

import gzip
import hashlib
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from parity.errors import InputError

_GZIP = b"\x1f\x8b"
# The second is the frame that pzstd writes first.
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")


class Source:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        """A regular file: for a pipe, its copy."""
        self.notes: dict[str, str] = {}
        self.share_read = 0.0
        self._copy: IO[bytes] | None = None
        with self._reading(), path.open("rb") as file:
            self._magic = file.read(4)
            self.size = file.seek(0, io.SEEK_END)

    @classmethod
    def spool(cls, name: str, pipe: IO[bytes]) -> "Source":
        """Copies a pipe to a temporary file, since it is read more than once."""
        copy = _temporary_copy(name, pipe)
        source = cls(name, Path(copy.name))
        source._copy = copy
        return source

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()

    def note(self, text: str, line: int | None = None) -> None:
        """Records an assumption, once, however often the file is read."""
        self.notes.setdefault(text, f"{self.name}: {text}" if line is None else f"{self.at(line)}: {text}")

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def digest(self) -> str:
        with self._reading(), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def head(self, size: int) -> bytes:
        with self._reading(), self.path.open("rb") as file:
            return self._unpacked(file).read(size)

    def pieces(self, size: int) -> Iterator[bytes]:
        with self._reading(), self.path.open("rb") as file:
            content = self._unpacked(file)
            while piece := content.read(size):
                self.share_read = file.tell() / max(self.size, 1)
                yield piece

    @contextmanager
    def seekable(self) -> Iterator[Path]:
        """The path of the uncompressed content."""
        if not self._magic.startswith((_GZIP, *_ZSTD)):
            yield self.path
            return
        with self._reading(), self.path.open("rb") as file:
            copy = _temporary_copy(self.name, self._unpacked(file))
        with copy:
            yield Path(copy.name)

    def _unpacked(self, file: IO[bytes]) -> IO[bytes]:
        if self._magic.startswith(_GZIP):
            return cast(IO[bytes], gzip.GzipFile(fileobj=file))
        if self._magic.startswith(_ZSTD):
            # Unlike the `zstandard` package's reader, this one notices a file that is cut short.
            import pyarrow as pa

            return cast(IO[bytes], pa.CompressedInputStream(file, "zstd"))
        return file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            if reason := getattr(error, "strerror", None):
                raise InputError(
                    f"{self.name} cannot be read: {reason}. Check the path and its rights."
                ) from None
            raise InputError(f"{self.name} is damaged or cut short ({error}). Copy it again.") from None


def _temporary_copy(name: str, content: IO[bytes]) -> IO[bytes]:
    try:
        copy = tempfile.NamedTemporaryFile(prefix="parity-")  # noqa: SIM115
        shutil.copyfileobj(content, copy)
        copy.flush()
    except OSError as error:
        if error.strerror is None:
            raise
        raise InputError(
            f"{name} cannot be copied to a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with room."
        ) from None
    return copy
