"""Saves a tokenizer with its profile and digest, and refuses to load one that was altered."""

import os
import secrets
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from parity.backends.worker.introspect import facts_of
from parity.errors import InputError
from parity.models import Facts, Profile, choose_profile
from parity.models.artifact import (
    MANIFEST,
    TOKENIZER_FOLDER,
    VERSION,
    Manifest,
    folder_digest,
    verified_manifest,
)
from parity.models.locate import model_in_folder
from parity.storage import check_writable, digest, pretty_json, write_atomically


@dataclass(frozen=True)
class Artifact:
    tokenizer: Any
    """The loaded transformers tokenizer."""
    profile: Profile
    digest: str
    folder: Path
    """The folder that holds the tokenizer's files, which can be passed as vLLM's `tokenizer=`."""


def save_artifact(tokenizer: Any, folder: str | os.PathLike[str], profile: str | None = None) -> Path:
    """Saves a transformers tokenizer in a new or empty folder, or over an earlier artifact.

    `profile` is a name or a file, as for `--profile`; by default it is recognised from the tokenizer.
    """
    folder = Path(folder).absolute()
    check_writable(folder / MANIFEST)
    held = {path.name for path in folder.glob("[!.]*")} - {"lost+found"}
    if held - {MANIFEST, TOKENIZER_FOLDER} or held == {TOKENIZER_FOLDER}:
        raise InputError(f"{folder} holds other files. Name a folder of its own for the artifact.")
    # Inside the folder, which may be a mount point that cannot be renamed.
    draft = folder / f".{secrets.token_hex(4)}.tmp"
    try:
        tokenizer.save_pretrained(str(draft / TOKENIZER_FOLDER))
        saved = model_in_folder(draft / TOKENIZER_FOLDER, "the tokenizer")
        facts = msgspec.convert(facts_of(tokenizer), Facts)
        chosen = choose_profile(profile, saved, facts, tokenizer.get_vocab().get)
        manifest = Manifest(VERSION, chosen, digest(msgspec.to_builtins(chosen)), folder_digest(saved.folder))
        with ExitStack() as undo:
            if TOKENIZER_FOLDER in held:
                old = (folder / TOKENIZER_FOLDER).rename(draft / "old")
                undo.callback(old.rename, folder / TOKENIZER_FOLDER)
            undo.callback(saved.folder.rename(folder / TOKENIZER_FOLDER).rename, saved.folder)
            write_atomically(folder / MANIFEST, pretty_json(manifest))
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def load_artifact(folder: str | os.PathLike[str], *, trust_remote_code: bool = False) -> Artifact:
    """Loads an artifact. Raises `ParityError` if a file was changed, removed or added since it was saved.

    A tokenizer class that was saved with it runs only with `trust_remote_code`.
    """
    folder = Path(folder)
    manifest = verified_manifest(folder)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        str(folder / TOKENIZER_FOLDER), trust_remote_code=trust_remote_code
    )
    return Artifact(tokenizer, manifest.profile, manifest.tokenizer_digest, folder / TOKENIZER_FOLDER)
