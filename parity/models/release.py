"""Works out what is being released: a plain model, a LoRA adapter, a saved artifact or a training run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parity.errors import InputError
from parity.models import artifact, files, synthesizer_run
from parity.models.locate import Model, checked, find_model, model_in_folder, resolve_model
from parity.models.profiles import Profile
from parity.models.synthesizer_run import SynthesizerRun


@dataclass(frozen=True)
class Release:
    model: Model
    """The tokenizer that training used."""
    files: dict[str, str]
    """The digest of each file, which the gate compares with the files that it is given."""
    served_base: Model | None = None
    """The base model, if its tokenizer is the one that vLLM serves."""
    profile: Profile | None = None
    run: SynthesizerRun | None = None
    notes: list[str] = field(default_factory=list)


def _tree_digests(root: Path, paths: list[Path]) -> dict[str, str]:
    found = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    return files.digest_files(root, sorted(os.path.relpath(each, root) for each in found))


def release_digests(found: Model) -> dict[str, str]:
    """Returns the digest of each file of a release. A damaged file is not refused, and counts as changed."""
    root = found.folder
    if (root / artifact.MANIFEST).is_file():
        return found.digests() | _tree_digests(
            root, [root / artifact.MANIFEST, root / artifact.TOKENIZER_FOLDER]
        )
    if adapter := synthesizer_run.adapter_folder(root):
        # From the adapter's folder, by whichever folder the run is named.
        return model_in_folder(adapter).digests() | _tree_digests(adapter, synthesizer_run.sources(adapter))
    return found.digests()


def _base(named: Any, where: Path, base: str | None) -> Model:
    if base is None and not (isinstance(named, str) and named):
        raise InputError(f"{where} names no base model. Give it with --base.")
    try:
        return resolve_model(base or named)
    except InputError as error:
        if base is not None:
            raise
        raise type(error)(
            f"The base model that {where} names is needed. {error} Or give it with --base."
        ) from None


def resolve_release(name: str, base: str | None = None) -> Release:
    """Finds and checks a release. `base` replaces the base model that an adapter or a run names."""
    found = find_model(name)
    root, digests = found.folder, release_digests(found)
    if (root / artifact.MANIFEST).is_file():
        profile = artifact.verified_manifest(root).profile
        model = checked(model_in_folder(root / artifact.TOKENIZER_FOLDER, name))
        return Release(model, digests, profile=profile, notes=["a saved artifact, whose digest is right"])
    if adapter := synthesizer_run.adapter_folder(root):
        run = synthesizer_run.read_run(adapter)
        if run.tokenizer is not None:
            note = f"a Safe-Synthesizer run in {run.mode} mode, whose saved tokenizer's digest is right"
            return Release(
                checked(model_in_folder(run.tokenizer, name)), digests, None, run.profile, run, [note]
            )
        served = _base(run.base, adapter / synthesizer_run.METADATA, base)
        prompts = "legacy text prompts" if run.route == "text" else "prompts as IDs"
        note = (
            f"a legacy Safe-Synthesizer run in {run.mode} mode: "
            f"served with the base model's tokenizer, and {prompts}"
        )
        return Release(served, digests, served, run.profile, run, [note])
    if "adapter_config.json" not in found.files:
        return Release(checked(found), digests)
    served = _base(
        found.settings("adapter_config.json").get("base_model_name_or_path"),
        root / "adapter_config.json",
        base,
    )
    if files.has_vocabulary(found.files):
        return Release(
            checked(found), digests, served, notes=["a LoRA adapter: vLLM serves the base model's tokenizer"]
        )
    if "tokenizer_config.json" in found.files or "chat_template.jinja" in found.files:
        raise InputError(
            f"{name} has a tokenizer's settings, and no vocabulary. Save the whole tokenizer there with "
            "tokenizer.save_pretrained(), or remove those files to use the base model's."
        )
    note = "a LoRA adapter with no tokenizer of its own, so the base model's was checked"
    return Release(served, digests, served, notes=[note])
