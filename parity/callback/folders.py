"""Puts a run's snapshot into the folders that the trainer saves, and keeps those of earlier runs."""

import weakref
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from parity.models.files import SNAPSHOT
from parity.models.snapshot_place import NOT_RECORDED, set_aside_name
from parity.storage import read_bytes, write_atomically


def after_each_save(trainer: Any, then: Callable[[Path], None]) -> None:
    """No event tells a callback of `save_model`, which every checkpoint and every push go through."""
    # With a strong reference, `del trainer` would no longer free the model's memory.
    owner, replaced = weakref.proxy(trainer), vars(trainer).get("save_model")
    method = weakref.WeakMethod(trainer.save_model) if replaced is None else lambda: replaced

    def save_model(output_dir: Any = None, *rest: Any, **options: Any) -> Any:
        save: Any = method()
        result = save(output_dir, *rest, **options)
        then(Path(owner.args.output_dir if output_dir is None else output_dir).absolute())
        return result

    trainer.save_model = save_model


def set_aside(folder: Path) -> None:
    file = folder / SNAPSHOT
    if file.exists():
        names = (folder / set_aside_name(number) for number in count(1))
        file.rename(next(name for name in names if not name.exists()))


def earlier_snapshot(checkpoint: Path) -> bytes | None:
    """Returns the snapshot of the run that saved a checkpoint, if that run left one."""
    files = (folder / SNAPSHOT for folder in (checkpoint, checkpoint.resolve().parent))
    content = next((read_bytes(file) for file in files if file.is_file()), None)
    return None if content == NOT_RECORDED else content


def put(snapshot: bytes | None, folder: Path, outdated: bytes | None = None) -> None:
    """Leaves a folder with this run's snapshot. If there is none, no other will be found for it.

    `outdated` is what this run recorded before it had seen all its rows. That is not kept.
    """
    file = folder / SNAPSHOT
    if snapshot is None and (folder.resolve().parent / SNAPSHOT).exists():
        snapshot = NOT_RECORDED
    if not folder.is_dir():
        return
    if file.is_file() and file.read_bytes() == snapshot:
        file.touch()  # A second run may record the same bytes, and an older file counts as left over.
        return
    if snapshot is None or not (file.is_file() and file.read_bytes() == outdated):
        set_aside(folder)
    if snapshot is not None:
        write_atomically(file, snapshot)
