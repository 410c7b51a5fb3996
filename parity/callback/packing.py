"""Keeps the data set that TRL's `SFTTrainer` packs, since it drops every column but the IDs to do so.

That happens while the trainer is built, before any event reaches a callback. So from the making of a
callback to the making of its trainer, `Dataset.select_columns` is watched. It works as before.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, finalize

_waiting: set[int] = set()
_unpacked: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_originals: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""What each watcher replaced. An attribute would be copied to another library's wrapper of it."""


def watch_packing(callback: Any) -> Callable[[], object]:
    """Returns what ends the watch. It ends by itself if the callback is dropped with no trainer built."""
    owner: Any = getattr(sys.modules.get("datasets"), "Dataset", None)
    with suppress(Exception):
        if (select := owner.select_columns) not in _originals:
            _originals[watcher := _watching(select)] = select
            owner.select_columns = watcher
        _waiting.add(id(callback))
    return finalize(callback, _stop, owner, id(callback))


def _watching(select: Any) -> Any:
    @wraps(select)
    def select_columns(self: Any, *given: Any, **options: Any) -> Any:
        with suppress(Exception):
            if _waiting and (frame := sys._getframe(1)).f_code.co_name == "_prepare_dataset":
                caller = frame.f_locals
                if caller["packing"] and caller["dataset_name"] == "train":
                    _unpacked[caller["self"]] = self
        return select(self, *given, **options)

    return select_columns


def _stop(owner: Any, callback: int) -> None:
    """Where another library has since wrapped the watcher, it stays under that wrapper and does nothing."""
    _waiting.discard(callback)
    with suppress(Exception):
        if not _waiting and owner.select_columns in _originals:
            owner.select_columns = _originals[owner.select_columns]


def before_packing(trainer: Any) -> Any:
    """Returns the trainer's data set with one document in each row, or None if it was not seen so."""
    return _unpacked.get(trainer)
