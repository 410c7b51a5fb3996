"""Keeps the rows of `ParityCallback(keep_text=True)` in the cache folder, where no upload finds them."""

import os
import secrets
from pathlib import Path

from parity.memo import once
from parity.run.baseline.snapshot_file import Snapshot, read_snapshot, write_snapshot
from parity.storage import cache_folder


def _path(name: str) -> Path:
    return cache_folder() / "trained-rows" / f"{name}.jsonl"


def keep(with_text: Snapshot) -> str:
    """Returns the name by which the published snapshot refers to this one."""
    name = secrets.token_hex(16)
    write_snapshot(with_text, _path(name), holds_text=True)
    return name


@once
def kept_for(snapshot: Snapshot) -> Snapshot | None:
    name = snapshot.header.kept_rows
    is_here = name and os.path.isfile(_path(name))  # noqa: PTH113 (Path's raises in another user's home)
    return read_snapshot(_path(name)) if name and is_here else None
