"""Saves a tokenizer with its profile and digest, and refuses to load one that was altered."""

import os
import secrets
import shutil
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
from parity.storage import check_writable, digest, pretty_json


@dataclass(frozen=True)
class Artifact:
    tokenizer: Any
    """A transformers tokenizer."""
    profile: Profile
    digest: str
    folder: Path
    """Holds the tokenizer's files, for vLLM's `tokenizer=`."""


def save_artifact(tokenizer: Any, folder: str | os.PathLike[str], profile: str | None = None) -> Path:
    """Saves a transformers tokenizer in a new or empty folder, or over an earlier artifact.

    `profile` is a name or a file, as for `--profile`; by default it is recognised from the tokenizer.
    """
    folder = Path(folder).absolute()
    check_writable(folder / MANIFEST)
    others = (
        {path.name for path in folder.iterdir()} - {MANIFEST, TOKENIZER_FOLDER} if folder.is_dir() else set()
    )
    if others or ((folder / TOKENIZER_FOLDER).exists() and not (folder / MANIFEST).exists()):
        raise InputError(f"{folder} holds other files. Name a folder of its own for the artifact.")
    draft, old = (folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.{end}") for end in ("tmp", "old"))
    try:
        tokenizer.save_pretrained(str(draft / TOKENIZER_FOLDER))
        saved = model_in_folder(draft / TOKENIZER_FOLDER, "the tokenizer")
        facts = msgspec.convert(facts_of(tokenizer), Facts)
        chosen = choose_profile(profile, saved, facts, tokenizer.get_vocab().get)
        manifest = Manifest(VERSION, chosen, digest(msgspec.to_builtins(chosen)), folder_digest(saved.folder))
        (draft / MANIFEST).write_bytes(pretty_json(manifest))
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def load_artifact(folder: str | os.PathLike[str]) -> Artifact:
    """Raises `ParityError` if any file was changed, removed or added since `save_artifact`."""
    folder = Path(folder)
    manifest = verified_manifest(folder)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(str(folder / TOKENIZER_FOLDER), trust_remote_code=False)
    return Artifact(tokenizer, manifest.profile, manifest.tokenizer_digest, folder / TOKENIZER_FOLDER)
