"""Finds the length to which DPO or KTO cut each row as it made a batch. Their saved rows do not show it."""

import pickletools
import zipfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from parity.data import ReadOptions
from parity.errors import InputError
from parity.models.snapshot_place import snapshot_with
from parity.run.baseline.snapshot_file import Header
from parity.run.model_files import ModelFiles

_MOST_BYTES = 1 << 20


def with_collator_cut(options: ReadOptions, files: ModelFiles) -> ReadOptions:
    """Fills in what the user did not give, from the snapshot or else from the trainer's saved arguments."""
    with suppress(InputError):  # The cells that need the model say what is wrong.
        named, model = files.snapshot(), files.found()
        snapshot = named.path if named else snapshot_with(model)
        if cut := (snapshot and _in_snapshot(snapshot)) or _in_arguments(model.folder / "training_args.bin"):
            limit = cut.max_length if options.max_length is None else options.max_length
            mode = options.truncation_mode or cut.truncation_mode
            return replace(options, max_length=limit, truncation_mode=mode)
    return options


def _in_snapshot(path: Path) -> ReadOptions | None:
    with suppress(OSError, ValueError), path.open("rb") as file:
        origin = msgspec.json.decode(file.readline(_MOST_BYTES), type=Header).origin
        return origin.cut if origin else None
    return None


def _in_arguments(path: Path) -> ReadOptions | None:
    """The file is a pickle, which could run code. So its values are only listed, and it is never loaded."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # A damaged archive fails in many ways.
        with archive.open(next(each for each in archive.namelist() if each.endswith("/data.pkl"))) as file:
            steps = pickletools.genops(file.read(_MOST_BYTES))
        values = [value for step, value, _ in steps if step.name != "PROTO" and "PUT" not in step.name]
        if str(values[0]).endswith(("DPOConfig", "KTOConfig")):
            limit = dict(pairwise(values))["max_length"] or 0
            mode = "keep_end" if "keep_end" in values else None
            return msgspec.convert({"max_length": limit, "truncation_mode": mode}, ReadOptions)
    return None
