"""Keeps the data set that TRL's `SFTTrainer` packs, since it drops every column but the IDs to do so.

That happens while the trainer is built, before any event reaches a callback. So from the making of a
callback to the making of its trainer, `Dataset.select_columns` is watched. It works as before.
"""

import sys
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

_waiting: WeakSet[Any] = WeakSet()
_unpacked: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def _dataset_class() -> Any:
    return getattr(sys.modules.get("datasets"), "Dataset", None)


def watch_packing(callback: Any) -> None:
    if (owner := _dataset_class()) is None:
        return
    _waiting.add(callback)
    if hasattr(select := owner.select_columns, "before_parity"):
        return

    @wraps(select)
    def select_columns(self: Any, *given: Any, **options: Any) -> Any:
        frame = sys._getframe(1)
        if frame.f_code.co_name == "_prepare_dataset":
            caller = frame.f_locals
            if caller.get("packing") and caller.get("dataset_name") == "train" and "self" in caller:
                _unpacked[caller["self"]] = self
        return select(self, *given, **options)

    select_columns.before_parity = select  # type: ignore[attr-defined]
    owner.select_columns = select_columns


def stop_watching_packing(callback: Any) -> None:
    _waiting.discard(callback)
    if not _waiting and (owner := _dataset_class()) is not None:
        owner.select_columns = getattr(owner.select_columns, "before_parity", owner.select_columns)


def before_packing(trainer: Any) -> Any:
    """Returns the trainer's data set with one document in each row, or None if it was not seen so."""
    return _unpacked.get(trainer)
