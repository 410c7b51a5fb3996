"""Turns paths, folders, globs, URLs and `-` into files, and tells each file's format."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import msgspec

from parity.data.decoding import head_text
from parity.data.given_rows import ROWS_NAME
from parity.data.options import FORMATS, ReadOptions
from parity.data.remote import download, is_url, without_secrets
from parity.data.sources import CopyFolder, Source, listed, quoted
from parity.errors import InputError
from parity.storage import read_bytes

Kind = Literal["table", "texts", "chats", "trained", "requests", "rollouts"]
KINDS: tuple[Kind, ...] = get_args(Kind)
LOG_KINDS: tuple[Kind, ...] = ("requests", "rollouts")
KINDS_WITH_IDS: tuple[Kind, ...] = ("trained", *LOG_KINDS)
"""The rows of these kinds are judged as they stand. Backends are asked only the prompts that they hold."""
TRAINING_TEXT = "text to train on"
"""What a tokenizer is trained on. A file of no known format, such as source code, is plain text then."""

_SUFFIXES = {
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json",
    ".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow",
    ".ipc": "arrow", ".txt": "text", ".text": "text",
}  # fmt: skip
_COMPRESSION = re.compile(r"\.(gz|gzip|zst|zstd)$")
# Spark, the hub and `save_to_disk` put these beside the data.
_is_beside = re.compile(r"(?i)[._~]|(readme|licen[cs]e)(\.\w+)?$|(dataset_(infos?|dict)|state)\.json$").match
_SIGNATURES = {rb"PAR1(\x15|.{0,8}\0)": "parquet", rb"ARROW1\0\0|\xff\xff\xff\xff": "arrow"}
_REFUSED = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": (
        "a spreadsheet or a zip archive. Save it as CSV, or unpack it. "
        "If torch.save wrote it, it could run code, so save it as JSONL"
    ),
    rb"BZh\d1AY&SY|\xfd7zXZ\0|7z\xbc\xaf": "compressed, but not with gzip or zstd. Unpack it first",
    rb".{257}ustar[\0 ][0 ]": "a tar archive. Unpack it, and name the folder",
    rb"\x80[\x02-\x05]": "a pickle, which could run code. Save it as Parquet",
    rb"SQLite format 3\0": "a database. Export the table as CSV or Parquet",
    rb"%PDF-\d|\x89PNG": "a document or an image. Check the path",
    rb"version https://git-lfs\.": "a Git LFS pointer, not the data. Run `git lfs pull` in its repository",
}


class _Shard(msgspec.Struct):
    filename: str


class _Saved(msgspec.Struct):
    """What `datasets` keeps in a data set's `state.json`, and in the `dataset_dict.json` above its splits."""

    shards: list[_Shard] = msgspec.field(default=[], name="_data_files")
    splits: list[str] = []


@dataclass(frozen=True)
class DataFiles:
    """The files that a user named, each once and in a fixed order, with notes on those that were skipped."""

    name: str
    sources: list[Source]
    notes: list[str]


def find_sources(names: Sequence[str], options: ReadOptions) -> DataFiles:
    options.validate()
    if not names:
        raise InputError("No data was named. Give a file, a folder, a glob, or `-` for standard input.")
    sources: dict[str, Source] = {}
    notes: list[str] = []
    for name in names:
        if name == "-":
            if name not in sources:
                sources[name] = _standard_input()
        elif is_url(name) and not os.path.lexists(name):
            for source in _downloaded(name, options, notes):
                twin = sources.setdefault(source.name, source)
                if twin is not source and twin.digest() != source.digest():
                    raise InputError(f"Two different files are named {source.name}. Download them first.")
        else:
            for path in _expand(name, options, notes):
                if (identity := os.path.realpath(path)) not in sources:
                    sources[identity] = _open(path)
    first = "standard input" if names[0] == "-" else _shown(without_secrets(names[0]))
    return DataFiles(
        first if len(names) == 1 else f"{first} and {len(names) - 1} more", [*sources.values()], notes
    )


def printable(name: object) -> str:
    """Escapes the control characters, and the bytes that are not UTF-8, which a file's name can hold."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(name))


def _shown(path: str | Path) -> str:
    return ROWS_NAME if Path(path).name == ROWS_NAME else printable(path)


def format_of(source: Source, kind: str, options: ReadOptions) -> str:
    """Tells a file's format by its first bytes, --format or its suffix. Only texts can be plain text."""
    head = source.head(512)
    for signature, found in _SIGNATURES.items():
        if re.match(signature, head, re.S):
            return found
    for signature, what in _REFUSED.items():
        if re.match(signature, head, re.S):
            raise InputError(f"{source.name} is {what}.")
    formats = FORMATS if kind in ("texts", TRAINING_TEXT) else FORMATS[:-1]
    if (named := options.format or _format_by_suffix(source.name)) in formats:
        return str(named)
    start = head_text(source, options.encoding).lstrip()
    if not start or re.match(r'(\[\s*)*\{\s*"|\[\s*"', start):
        return "json"
    if fallback := {"table": "csv", TRAINING_TEXT: "text"}.get(kind):
        return fallback
    raise InputError(
        f"The format of {source.name} is not clear from its name. "
        f"Add --format, with one of {', '.join(formats)}."
    )


def _format_by_suffix(name: str) -> str | None:
    return _SUFFIXES.get(Path(_COMPRESSION.sub("", name.lower())).suffix)


def _standard_input() -> Source:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("`-` reads standard input, and nothing is piped in. Pipe the data, or name a file.")
    return Source.spool("standard input", sys.stdin.buffer)


def _open(path: Path) -> Source:
    if path.is_fifo():
        with path.open("rb") as pipe:
            return Source.spool(printable(path), pipe)
    if not path.is_file():
        raise InputError(f"{printable(path)} is not a regular file, or is a broken link. Check the path.")
    return Source(_shown(path), path)


def _downloaded(url: str, options: ReadOptions, notes: list[str]) -> Iterator[Source]:
    folder = CopyFolder()
    copies = download(url, printable(without_secrets(url)), folder.path)
    for name in sorted(copies, key=lambda name: _natural_order(Path(name))):
        copy = copies[name]
        for path in _data_files(copy, printable(name), options, notes) if copy.is_dir() else [copy]:
            yield Source(printable(name + str(path).removeprefix(str(copy))), path, folder)


def _expand(name: str, options: ReadOptions, notes: list[str]) -> Iterator[Path]:
    pattern = os.path.expanduser(name)  # noqa: PTH111
    matches = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not matches:
        problem = "matches no file" if re.search(r"[*?]", name) else "does not exist"
        raise InputError(f"{printable(name)} {problem}. Check the path.")
    if matches != [pattern]:
        with_hidden = glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
        if hidden := sorted(map(printable, set(with_hidden) - set(matches))):
            notes.append(f"{printable(name)}: these are not read, since they are hidden: {listed(hidden)}.")
    for path in sorted(map(Path, matches), key=_natural_order):
        if path.is_dir():
            yield from _data_files(path, printable(path), options, notes)
        else:
            yield path


def _data_files(folder: Path, shown: str, options: ReadOptions, notes: list[str]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(
            f"{printable(error.filename)} cannot be read: {error.strerror}. Check its permissions."
        )

    def skip(paths: set[Path], why: str) -> None:
        if ordered := sorted(paths, key=lambda path: (not _format_by_suffix(path.name), path)):
            names = listed([printable(path.relative_to(folder)) for path in ordered])
            notes.append(f"{shown}: these are not read, since {why}: {names}.")

    wanted = FORMATS if options.format is None else (options.format,)
    everything, left_over, visited = set[Path](), set[Path](), set[Path]()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        place = "/".join([shown, *map(printable, Path(parent).relative_to(folder).parts)])
        if "arrow" in wanted and (saved := _saved_parts(Path(parent), place, names, folders)):
            left_over |= {Path(parent, name) for name in {*names, *folders} - saved if not _is_beside(name)}
            names, folders[:] = [*saved.intersection(names)], saved.intersection(folders)
        hidden = [name for name in folders if name.startswith((".", "_"))]
        folders[:] = sorted(
            name for name in {*folders} - {*hidden} if Path(parent, name).resolve() not in visited
        )
        everything |= {Path(parent, name) for name in names + hidden}
    files = {path for path in everything if not _is_beside(path.name)}
    chosen = {path for path in files if _format_by_suffix(path.name) in wanted}
    if not chosen and options.format is not None:
        chosen = files
    if not chosen:
        raise InputError(
            f"{shown} holds no data files. Check the path, or add --format if their names have "
            "no usual suffix."
        )
    skip(left_over, "`load_from_disk` does not load them")
    skip(everything - chosen, "their names do not mark them as data")
    return sorted(chosen, key=_natural_order)


def _saved_parts(folder: Path, shown: str, files: list[str], folders: list[str]) -> set[str]:
    """Returns the shards or the splits that `save_to_disk` lists, if it wrote this folder."""
    if "state.json" in files and "dataset_info.json" in files:
        index, present = folder / "state.json", files
    elif "dataset_dict.json" in files:
        index, present = folder / "dataset_dict.json", folders
    else:
        return set()
    try:
        saved = msgspec.json.decode(read_bytes(index), type=_Saved)
    except msgspec.DecodeError:
        raise InputError(f"{shown}/{index.name} is damaged. Save the data set again.") from None
    parts = {*saved.splits, *(shard.filename for shard in saved.shards)}
    if missing := sorted(parts.difference(present)):
        raise InputError(
            f"{shown}/{index.name} lists {quoted(missing[0])}, which is missing. Copy the folder again."
        )
    return parts


def _natural_order(path: Path) -> tuple[list[str], str]:
    """Sorts part-2 before part-10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), part) for part in path.parts], str(path)
