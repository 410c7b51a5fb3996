"""Says where a snapshot came from, and so whether it shows anything about a model's training."""

from parity.models import Model
from parity.run.baseline.snapshot_file import Origin
from parity.run.session import Session
from parity.storage import digest

_TRAINER_STATE = "trainer_state.json"
_SHAPE = ("hidden_size", "num_hidden_layers")


def _shape_of(model: Model) -> dict[str, int]:
    values = {key: model.configured.config_value(key) for key in _SHAPE}
    return {key: value for key, value in values.items() if type(value) is int}


def origin_of(session: Session) -> Origin:
    """Returns the origin of a snapshot that is recorded from this session's folder."""
    release, folder = session.files.release(), session.files.found().folder
    files, shape = digest(release.files), _shape_of(release.model)
    if session.updates_snapshot:  # It is kept in git, so it must be the same on every machine.
        return Origin("suite-file", files, shape=shape)
    place = digest([bytes(folder.resolve()), folder.stat().st_ino])
    return Origin("checkpoint" if (folder / _TRAINER_STATE).is_file() else "folder", files, place, shape)


def is_from_this_folder(origin: Origin | None, session: Session) -> bool:
    """A copy of a trainer's checkpoint is what training left. A copy of any other folder is that folder."""
    if origin is None or origin.kind == "callback":
        return False
    here = origin_of(session)
    is_same_place = origin.place is not None and origin.place == here.place
    return is_same_place or (origin.files == here.files and origin.kind != "checkpoint")


def other_shape(origin: Origin | None, model: Model) -> str | None:
    """Says how a model plainly differs from the one that a snapshot was recorded for."""
    then, now = origin.shape if origin else {}, _shape_of(model)
    key = next((key for key in now if then.get(key, now[key]) != now[key]), None)
    return key and f"its `{key}` is {then[key]}, and this model's is {now[key]}"
