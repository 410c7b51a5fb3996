"""Finds the snapshot that travels with a model, for the check and for the gate."""

from contextlib import suppress
from pathlib import Path

from parity.models.files import SNAPSHOT, digest_files
from parity.models.locate import Model

NOT_RECORDED = b'{"parity_snapshot":2,"not_recorded":true}\n'
"""Stands in a model's folder where the recording failed, and an older snapshot would be found otherwise."""


def snapshot_with(model: Model) -> Path | None:
    """Looks in the model's folder, and then in its parent, where a script puts a merged model."""
    parents = [] if model.hub_id else [model.folder.resolve().parent]
    files = (folder / SNAPSHOT for folder in (model.folder, *parents))
    # A link that leads nowhere is a snapshot that was lost, which must not go unsaid.
    return next((file for file in files if file.is_symlink() or file.is_file()), None)


def set_aside_name(number: object) -> str:
    """An earlier snapshot may hold text, so its name starts with `_`, which `push_to_hub` leaves out."""
    return f"_parity_snapshot.{number}.jsonl"


def is_left_over(file: Path, model: Model) -> bool:
    """Tells whether a later run into the parent folder wrote new weights beside this snapshot."""
    with suppress(OSError):
        written = max(((model.folder / name).stat().st_mtime for name in model.weights), default=0)
        return file.stat().st_mtime < written and any(
            earlier.stat().st_ctime < written and earlier.read_bytes() == file.read_bytes()
            for earlier in file.parent.resolve().parent.glob(set_aside_name("*"))
        )
    return False


def digest_of_snapshot_with(model: Model) -> str | None:
    file = snapshot_with(model)
    return digest_files(file.parent, [file.name])[file.name] if file else None
