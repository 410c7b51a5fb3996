"""The format of an artifact: a tokenizer saved with its profile and digest."""

import hashlib
import os
from pathlib import Path

import msgspec

from parity.errors import InputError
from parity.models.profiles import Profile
from parity.storage import check_version, digest, read_bytes, read_json

MANIFEST = "parity_artifact.json"
TOKENIZER_FOLDER = "tokenizer"
VERSION = 1
RESTORE = "Restore it from the training run's output."


class Manifest(msgspec.Struct, frozen=True):
    parity_artifact: int
    profile: Profile
    profile_digest: str
    tokenizer_digest: str


def folder_digest(folder: Path) -> str:
    """Returns the digest of a tokenizer's folder, equal to Safe-Synthesizer's `tokenizer_asset_digest`."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    if link := next((path for path in (folder, *paths.values()) if path.is_symlink()), None):
        raise InputError(
            f"{link} is a symbolic link, which a saved tokenizer may not hold. Copy the file itself."
        )
    if "tokenizer_config.json" not in paths:
        raise InputError(f"{folder} has no tokenizer_config.json. {RESTORE}")
    hashed = hashlib.sha256()
    for name, path in sorted(paths.items()):
        if path.is_file():
            spelled = os.fsencode(name)
            hashed.update(len(spelled).to_bytes(4, "big") + spelled + read_bytes(path))
    return hashed.hexdigest()


def verify_digest(folder: Path, expected: str, recorded_in: Path) -> None:
    if (actual := folder_digest(folder)) != expected:
        raise InputError(
            f"{folder} was altered: its digest is {actual[:12]}, "
            f"and {recorded_in.name} records {expected[:12]}. {RESTORE}"
        )


def verified_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    document = read_json(path, RESTORE)
    check_version(document, "parity_artifact", VERSION, "artifact", path)
    try:
        manifest = msgspec.convert(document, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} was altered: {error}. {RESTORE}") from None
    if digest(document["profile"]) != manifest.profile_digest:
        raise InputError(f"{path} was altered: its profile does not match its digest. {RESTORE}")
    verify_digest(folder / TOKENIZER_FOLDER, manifest.tokenizer_digest, path)
    return manifest
