"""Works out what is being released: a plain model, a LoRA adapter, a saved artifact or a training run."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from parity.errors import InputError
from parity.models import artifact, files, synthesizer_run
from parity.models.files import ADAPTER_CONFIG
from parity.models.locate import HUB_ID, Model, checked, model_in_folder
from parity.models.profiles import Profile
from parity.models.synthesizer_run import SynthesizerRun
from parity.models.weights import Weights, read_weights

Finder = Callable[[str], Model]
FolderKind = Literal["model", "tokenizer", "adapter", "artifact", "run"]
_BASE_IS_SERVED = "a LoRA adapter: vLLM serves the base model's tokenizer"
_NO_REVISION = (None, "main", "unsloth")
"""Unsloth used to write its own name there."""
_TOKENIZER_SETTINGS = (
    files.TOKENIZER_CONFIG,
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template*",
)


@dataclass(frozen=True)
class Release:
    model: Model
    """The tokenizer that training used."""
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each file, which the gate compares with the files that it is given."""
    served_base: Model | None = None
    """The base model, if its tokenizer is the one that vLLM serves."""
    profile: Profile | None = None
    run: SynthesizerRun | None = None
    notes: list[str] = field(default_factory=list)
    kind: FolderKind = "model"
    beside: Model | None = None
    """The tokenizer in an artifact's own folder, which vLLM serves unless it is given the artifact's."""
    named_base: Model | None = None
    """The baseline of a folder with no weights to tell an adapter from a merged model, if none was given."""
    adapter: Model | None = None
    """The adapter's own folder, which may hold configs that vLLM does not read."""
    found: Model | None = None
    """The folder as it was named, before its kind was looked at."""
    unfound_base: str | None = None
    """The base model that a folder with no tokenizer names, if the one given had to stand in for it."""
    weights: Weights | None = None

    @property
    def names_a_baseline(self) -> bool:
        return bool(self.served_base or self.beside or self.named_base)


def folder_kind(found: Model) -> FolderKind:
    """A merged model is a model, whatever its training left in its folder."""
    root, has_vocabulary = found.folder, files.has_vocabulary(found.files)
    if (root / artifact.MANIFEST).is_file():
        return "artifact"
    adapter = synthesizer_run.adapter_folder(root)
    if adapter and not (_is_whole(found) or (adapter != root and has_vocabulary)):
        return "run"
    if holds_an_adapter(found):
        return "adapter"
    return "tokenizer" if found.is_tokenizer_alone else "model"


def _has_adapter_weights(found: Model) -> bool:
    return any(files.matches(name, files.ADAPTER_WEIGHTS) for name in found.weights)


def _is_whole(found: Model) -> bool:
    # Trainers leave a config.json or a pytorch_model.bin in an adapter's folder, but not both.
    may_be_stray = _has_adapter_weights(found) and files.CONFIG not in found.files
    return files.has_model_weights(
        [name for name in found.weights if not (may_be_stray and name.startswith("pytorch_model"))]
    )


def holds_an_adapter(found: Model) -> bool:
    lacks_only_weights = (
        files.CONFIG in found.files and files.has_vocabulary(found.files) and not _has_adapter_weights(found)
    )
    return ADAPTER_CONFIG in found.files and not (_is_whole(found) or lacks_only_weights)


def _base_named_by(adapter: Model) -> Any:
    """As in PEFT, `revision` counts only for a base model on the hub."""
    named, revision = map(adapter.settings(ADAPTER_CONFIG).get, ("base_model_name_or_path", "revision"))
    is_pinned = revision not in _NO_REVISION and HUB_ID.fullmatch(pinned := f"{named}@{revision}")
    return pinned if named and is_pinned and not os.path.isdir(str(named)) else named  # noqa: PTH112


def find_baseline(name: str, find: Finder) -> Model:
    """Finds a baseline. An adapter with no configs has those of its base model, if that can be had."""
    found = checked(find(name))
    if found.is_tokenizer_alone and isinstance(named := _base_named_by(found), str) and named:
        with suppress(InputError):
            return replace(found, host=find(named))
    return found


def _tree(root: Path, paths: list[Path]) -> list[str]:
    found = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    return sorted(os.path.relpath(each, root) for each in found)


def release_files(found: Model) -> tuple[Path, list[str]]:
    """Returns the names of the files that make up a release, and the folder that they are relative to."""
    root, kind = found.folder, folder_kind(found)
    if kind == "artifact":
        saved = _tree(root, [root / artifact.MANIFEST, root / artifact.TOKENIZER_FOLDER])
        return root, [*found.files, *saved]
    if kind == "run" and (adapter := synthesizer_run.adapter_folder(root)):
        # From the adapter's folder, by whichever folder the run is named.
        return adapter, [*files.list_files(adapter), *_tree(adapter, synthesizer_run.sources(adapter))]
    return root, list(found.files)


def release_digests(found: Model) -> dict[str, str]:
    """Returns the digest of each file of a release. A damaged file is not refused, and counts as changed."""
    root, names = release_files(found)
    return found.digests() if tuple(names) == found.files else files.digest_files(root, names)


def _base(named: Any, where: Path, base: str | None, find: Finder) -> Model:
    if base is None and not (isinstance(named, str) and named):
        raise InputError(f"{where} names no base model. Give it with --base.")
    try:
        return find_baseline(base or named, find)
    except InputError as error:
        if base is not None:
            raise
        raise type(error)(
            f"The base model that {where} names is needed. {error} Or give it with --base."
        ) from None


def _trained_on(named: Any, served: Model, base: str | None, find: Finder) -> Model | None:
    """Returns the base model that a folder names, if that can be had. `base` may be another one."""
    if base is None or named in (base, served.hub_id):
        return served
    if isinstance(named, str) and named:
        with suppress(InputError):
            found = checked(find(named))
            return served if found.folder.resolve() == served.folder.resolve() else found
    return None


def _on_base(own: Model, named: Any, where: Path, base: str | None, find: Finder) -> Release:
    """Returns the release of an adapter's folder, which is served with its base model's tokenizer."""
    served = _base(named, where, base, find)
    trained_on = _trained_on(named, served, base, find)
    if files.has_vocabulary(own.files):
        return Release(replace(checked(own), host=trained_on or served), served_base=served, adapter=own)
    own.check_readable()
    unfound = None if trained_on else str(named)
    return Release(trained_on or served, served_base=served, adapter=own, unfound_base=unfound)


def resolve_release(name: str, base: str | None, has_snapshot: bool, find: Finder) -> Release:
    """Finds and checks a release. `base` is the model that an adapter or a run will be served on."""
    found = find(name)
    kind, digests = folder_kind(found), release_digests(found)
    if kind == "artifact":
        release = _artifact(found, base, find)
    elif kind == "run":
        release = _run(found, base, find)
    elif kind == "adapter":
        release = _adapter(found, base, find)
    else:
        release = _model(found, has_snapshot or base is not None, find)
    return replace(release, files=digests, kind=kind, found=found, weights=read_weights(found))


def _model(found: Model, has_baseline: bool, find: Finder) -> Release:
    model = checked(found)
    if ADAPTER_CONFIG not in found.files:
        return Release(model)
    note, named_base = f"a whole model: its {ADAPTER_CONFIG} is taken for a leftover", None
    if not found.has_weights and not has_baseline:
        named_base = _base(_base_named_by(found), found.folder / ADAPTER_CONFIG, None, find)
    return Release(model, notes=[note], named_base=named_base)


def refuse_the_parent_of_adapters(release: Release) -> None:
    """PEFT saves a named adapter in a subfolder, and the trainer leaves its tokenizer above that."""
    if release.kind == "tokenizer" and (inside := sorted(release.model.folder.glob(f"*/{ADAPTER_CONFIG}"))):
        folders = " or ".join(str(Path(release.model.name, each.parent.name)) for each in inside)
        raise InputError(
            f"{release.model.name} holds a tokenizer, and no model that vLLM can serve. Name the adapter's "
            f"own folder: {folders}. If training changed the tokenizer, first save it there too."
        )


def _refuse_half_a_tokenizer(found: Model, whose: str) -> None:
    stray = next((name for name in found.files if files.matches(name, _TOKENIZER_SETTINGS)), None)
    if stray and not files.has_vocabulary(found.files):
        raise InputError(
            f"{found.name} has a tokenizer's settings, and no vocabulary. Save the whole tokenizer there "
            f"with tokenizer.save_pretrained(), or remove files such as {stray} to use {whose}."
        )


def _artifact(found: Model, base: str | None, find: Finder) -> Release:
    profile = artifact.verified_manifest(found.folder).profile
    saved = checked(model_in_folder(found.folder / artifact.TOKENIZER_FOLDER, found.name))
    found.check_readable()
    _refuse_half_a_tokenizer(found, "the artifact's")
    notes = ["a saved artifact, whose digest is right"]
    if holds_an_adapter(found):
        release = _on_base(saved, _base_named_by(found), found.folder / ADAPTER_CONFIG, base, find)
        return replace(release, adapter=found, profile=profile, notes=[*notes, _BASE_IS_SERVED])
    return Release(
        replace(saved, host=found),
        profile=profile,
        notes=notes,
        beside=found if files.has_vocabulary(found.files) else None,
    )


def _run(found: Model, base: str | None, find: Finder) -> Release:
    adapter = synthesizer_run.adapter_folder(found.folder)
    assert adapter is not None
    run = synthesizer_run.read_run(adapter)
    if run.tokenizer is not None:
        note = f"a Safe-Synthesizer run in {run.mode} mode, whose saved tokenizer's digest is right"
        model = checked(model_in_folder(run.tokenizer, found.name))
        return Release(model, profile=run.profile, run=run, notes=[note])
    prompts = "legacy text prompts" if run.route == "text" else "prompts as IDs"
    note = (
        f"a legacy Safe-Synthesizer run in {run.mode} mode: "
        f"served with the base model's tokenizer, and {prompts}"
    )
    own = model_in_folder(adapter, found.name)
    release = _on_base(own, run.base, adapter / synthesizer_run.METADATA, base, find)
    return replace(release, profile=run.profile, run=run, notes=[note])


def _adapter(found: Model, base: str | None, find: Finder) -> Release:
    release = _on_base(found, _base_named_by(found), found.folder / ADAPTER_CONFIG, base, find)
    if files.has_vocabulary(found.files):
        return replace(release, notes=[_BASE_IS_SERVED])
    _refuse_half_a_tokenizer(found, "the base model's")
    note = "a LoRA adapter with no tokenizer of its own, so the base model's was checked"
    return replace(release, notes=[note])
