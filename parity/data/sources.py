"""A source is one input file. It gives its bytes, whatever the compression, and collects notes on them."""

import gzip
import hashlib
import io
import shutil
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from parity.data.chunks import CHUNK_BYTES, MAX_COLUMNS
from parity.data.options import ID_COLUMNS
from parity.errors import InputError
from parity.redaction import private
from parity.scratch import ScratchFolder

_GZIP = b"\x1f\x8b"
# The second is the frame that pzstd writes first.
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")


def quoted(text: object, limit: int = 60) -> str:
    """Quotes what a user's file holds, such as a column's name. No message shows it in any other way."""
    return private(repr(str(text)[:limit]))


def listed(names: list[str]) -> str:
    return ", ".join(names[:30]) + (f" and {len(names) - 30:,} more" if len(names) > 30 else "")


class CopyFolder:
    """A temporary folder that is deleted when it is closed, or when no source refers to it any more."""

    def __init__(self) -> None:
        scratch = ScratchFolder()
        self.path, self.close = scratch.path, weakref.finalize(self, scratch.close)


class Source:
    def __init__(self, name: str, path: Path, copy: CopyFolder | None = None) -> None:
        self.name = name
        self.path = path
        """The path of a regular file. For a pipe or a URL, that is its temporary copy."""
        self.notes: dict[str, str] = {}
        self.unread_fields: dict[str, None] = {}
        self.doubtful_header: list[str] = []
        """The cells of a CSV header that may really be the first row of data."""
        self.share_read = 1.0
        """How far a library that opens the path by itself has read, from 0 to 1."""
        self.image_bytes = 0
        self.names_other_files = False
        """Its rows name images, so its own digest does not stand for them."""
        self._file: IO[bytes] | None = None
        self._copy = copy
        with self._reading(), path.open("rb") as file:
            self._magic = file.read(4)
            self.size = file.seek(0, io.SEEK_END)
        self._is_compressed = self._magic.startswith((_GZIP, *_ZSTD))

    @classmethod
    def spool(cls, name: str, pipe: IO[bytes]) -> "Source":
        """Copies a pipe to a temporary file, since it is read more than once."""
        try:
            folder = CopyFolder()
            with (folder.path / "copy").open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        except OSError as error:
            if error.strerror is None:  # The content is damaged, and the disk is not at fault.
                raise
            raise InputError(
                f"{name} cannot be copied to a temporary file: {error.strerror}. "
                "Set TMPDIR to a folder with room."
            ) from None
        return cls(name, folder.path / "copy", folder)

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()

    def note(self, text: str, line: int | None = None) -> None:
        """Records an assumption, once, however often the file is read."""
        self.notes.setdefault(text, f"{self.name}: {text}" if line is None else f"{self.at(line)}: {text}")

    def note_unread(self, fields: Iterable[str]) -> None:
        """Records fields that nothing reads. A reader names those of all its files in one note."""
        if len(self.unread_fields) < MAX_COLUMNS:
            self.unread_fields |= dict.fromkeys(map(self.cite, fields))

    def note_unread_ids(self, fields: Iterable[str]) -> None:
        for name in set(fields).intersection(ID_COLUMNS):
            self.note(f"the IDs in `{name}` were not checked as IDs. --trained does that.")

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def cite(self, name: str) -> str:
        """Names a field in a message. A name that may really be a cell of data is given by its position."""
        return f"#{self.doubtful_header.index(name) + 1}" if name in self.doubtful_header else quoted(name)

    def digest(self) -> str:
        with self._reading(), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def head(self, size: int) -> bytes:
        with self.open() as content:
            return content.read(size)

    def unpacked_size(self, limit: int) -> int:
        """Counts the uncompressed bytes, and stops once they are over the limit."""
        if not self._is_compressed:
            return self.size
        size = 0
        with self.open() as content:
            while size <= limit and (block := content.read(CHUNK_BYTES)):
                size += len(block)
        return size

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the uncompressed content."""
        with self._reading(), self.path.open("rb") as file:
            self._file = file
            if self._magic.startswith(_GZIP):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            elif self._magic.startswith(_ZSTD):
                # Unlike the `zstandard` package's reader, this one notices a file that is cut short.
                import pyarrow as pa

                yield cast(IO[bytes], pa.CompressedInputStream(file, "zstd"))
            else:
                yield file

    @contextmanager
    def unpacked_path(self) -> Iterator[Path]:
        """Gives the path of the uncompressed content, which is a temporary copy if need be."""
        with self.open() as content:
            copy = Source.spool(self.name, content) if self._is_compressed else None
        with closing(copy) if copy else nullcontext(self) as unpacked:
            yield unpacked.path

    @property
    def bytes_read(self) -> float:
        """Roughly how many of the stored bytes have been read."""
        return self._file.tell() if self._file and not self._file.closed else self.share_read * self.size

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            if reason := getattr(error, "strerror", None):
                raise InputError(
                    f"{self.name} cannot be read: {reason}. Check the path and its permissions."
                ) from None
            said = private(error, "redacted")
            raise InputError(f"{self.name} is damaged or cut short ({said}). Copy it again.") from None
