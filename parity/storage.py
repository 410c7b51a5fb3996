"""Reading users' files with clear errors, and writing ours so that none is ever half there."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from platformdirs.unix import Unix

from parity.errors import InputError

MAX_FILE_BYTES = 1 << 30
MAX_NESTING = 100
SUITE_SUFFIX, REGRESSION_SUFFIX = ".parity.toml", ".parity.json"
OWN_FOLDER = ".parity"
CACHE_VARIABLE = "PARITY_CACHE_DIR"
_LFS_POINTER = b"version https://git-lfs."


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is over the limit of {limit >> 20} MiB. Is it the right file?")
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its rights.") from None
    if content.startswith(_LFS_POINTER):
        raise InputError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
        )
    return content


def decode_text(content: bytes, where: object) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32. PowerShell's `>` writes UTF-16."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{where}, line {line}: not valid UTF-8. Save the file as UTF-8.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def parse_json(text: str, where: object, fix: str, first_line: int = 1) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            # Slower, but it knows the line, and it takes the NaN that Python's writers emit.
            return json.loads(text)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated string")
        problem = "the JSON is cut short" if cut else f"not valid JSON ({error.msg})"
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        raise InputError(f"{where}, {place}: {problem}. {fix}") from None
    except RecursionError:
        raise InputError(f"{where}: the JSON is nested over {MAX_NESTING} deep. {fix}") from None
    except ValueError as error:
        raise InputError(f"{where}: not usable JSON ({error}). {fix}") from None


def read_json(path: Path, fix: str) -> Any:
    return parse_json(read_text(path), path, fix)


def nested_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return False
    return True


def check_version(document: object, key: str, newest: int, kind: str, where: object) -> None:
    """Refuses what is not one of our `kind` files, and what a later release wrote."""
    if not isinstance(document, dict) or key not in document:
        raise InputError(f"{where} is not a parity {kind}: it has no `{key}`. Check the path.")
    version = document[key]
    if type(version) is not int or version < 1:
        raise InputError(f"{where}: its `{key}` names no format. Give a whole number, such as {newest}.")
    if version > newest:
        raise InputError(
            f"{where} is a {kind} in format {version}, and this release reads up to {newest}. "
            "Upgrade tokenizer-parity."
        )


def is_stream(path: Path) -> bool:
    """Tells whether a path is a pipe or a device. /dev/stdout counts even where it leads to a file."""
    return path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd"))


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be written, before long work whose result would be lost."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written: {folder} is not a writable folder. Choose another path.")


def create_private(path: Path) -> None:
    """Makes a new, empty file that only its owner can read."""
    path.touch(0o600, exist_ok=False)


def make_folder(folder: Path) -> None:
    """Makes a folder for our output. One in `.parity` may hold users' text, so git is told to ignore it."""
    folder.mkdir(parents=True, exist_ok=True)
    for own in (each for each in (folder, *folder.parents) if each.name == OWN_FOLDER):
        with suppress(FileExistsError), (own / ".gitignore").open("x") as file:
            file.write("*\n")


@contextmanager
def draft_of(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` if the block succeeds.

    A `private` one, which is for users' text, can be read by its owner alone.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        make_folder(path.parent)
        if is_stream(path):
            yield path
            return
        try:
            if private:
                create_private(draft)
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. Choose another path."
        ) from None


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    with draft_of(path, private=private) as draft, draft.open("ab") as file:
        file.write(content)


def pretty_json(value: object) -> bytes:
    """Returns indented JSON in which a list of numbers stays on one line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=2)
    # JSON strings hold no raw line break, so a match that spans lines is never inside one.
    number_list = re.compile(rb"\[\n[-\d,\s]+\]")
    return number_list.sub(lambda found: b"".join(found[0].split()), text) + b"\n"


def digest(value: object) -> str:
    """Returns the SHA-256 of a value's JSON, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()


def cache_folder() -> Path:
    try:
        if named := os.environ.get(CACHE_VARIABLE):
            return Path(named).expanduser()
        # Unix's rule holds on macOS too, since that is where earlier releases keep their cache.
        return Unix("tokenizer-parity").user_cache_path
    except RuntimeError:  # A job may run as a user whom its container does not know.
        raise InputError(
            f"There is no home folder to hold the cache. Set {CACHE_VARIABLE} to a folder's full path."
        ) from None
