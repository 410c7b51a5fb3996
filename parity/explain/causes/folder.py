"""Causes that lie outside tokenizer.json. Each is proven by loading an edited copy of the folder."""

from collections.abc import Iterator
from dataclasses import dataclass

from parity.backends import Side
from parity.cases import Chat, Pad
from parity.compare import Mismatch, Pair
from parity.explain.scene import Diagnosis, Scene
from parity.models import Model
from parity.models.editing import ABSENT, FolderEdit
from parity.models.files import MISTRAL_TOKENIZERS, TOKENIZER_CONFIG, matches, routes_to_mistral_common

_SETTINGS = {
    "tokenizer_class": "class-rebuilds-pipeline",
    "legacy": "prefix-after-special",
    "add_prefix_space": "prefix-at-start",
    "fix_mistral_regex": "regex-patched",
    "add_bos_token": "bos-eos-count",
    "add_eos_token": "bos-eos-count",
    "clean_up_tokenization_spaces": "decode-options",
    "padding_side": "eos-pad-drift",
    "pad_token": "eos-pad-drift",
}
_NEWER_SPELLINGS = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "extra_special_tokens": ABSENT,
    "add_prefix_space": None,
}


@dataclass(frozen=True)
class Experiment:
    cause: str
    summary: str
    proof: str
    edit: FolderEdit
    on_both: bool = False
    fix: str | None = None


def explain_by_folder(scene: Scene, mismatch: Mismatch) -> Diagnosis | None:
    model, base = scene.other.model, scene.reference.model
    if model is None:
        return None
    same_folder = base is None or base.folder == model.folder
    for experiment in (
        _within(scene, model, mismatch) if same_folder or base is None else _between(base, model)
    ):
        other = scene.edited(scene.other, experiment.edit)
        reference = scene.edited(scene.reference, experiment.edit) if experiment.on_both else scene.reference
        if other and reference and Pair(reference, other).agrees_on(mismatch.case):
            summary, proof = experiment.summary, experiment.proof
            return Diagnosis(experiment.cause, summary, "loader", proof, key=summary, fix=experiment.fix)
    return None


def _within(scene: Scene, model: Model, mismatch: Mismatch) -> Iterator[Experiment]:
    """Two backends read one folder."""
    config, mode = model.settings(TOKENIZER_CONFIG), scene.other.info.mode
    routing = routes_to_mistral_common(model.files)
    if (
        routing
        and mode == "mistral"
        and scene.other.kind != "vllm-mistral"
        and scene.options.tokenizer_mode == "auto"
    ):
        yield Experiment(
            "loader-routing",
            f"{' and '.join(routing)} make vLLM load mistral-common in place of transformers",
            "without those files the two agree",
            FolderEdit(tuple((name, None) for name in routing)),
            fix="Serve with --tokenizer-mode hf and check with the same flag, or train with mistral-common.",
        )
    versioned = any(matches(name, MISTRAL_TOKENIZERS) for name in model.files)
    if mode == "mistral" and not versioned and isinstance(mismatch.case, Chat):
        yield Experiment(
            "loader-routing",
            "mistral-common takes a file named tokenizer.model for version 1, "
            "whose chats have no control tokens",
            "named tokenizer.model.v3, it gives the same IDs",
            FolderEdit((("tokenizer.model", None), ("tokenizer.model.v3", model.folder / "tokenizer.model"))),
            fix="Ship the file under its version's name, or serve with --tokenizer-mode hf.",
        )
    if config.get("fix_mistral_regex"):
        yield Experiment(
            "regex-patched",
            "fix_mistral_regex makes transformers replace the split pattern",
            "without that key the two agree",
            FolderEdit.setting(fix_mistral_regex=ABSENT),
            on_both=True,
        )
    if isinstance(mismatch.case, Pad):
        yield Experiment(
            "loader-routing",
            "the two sides load classes that pad on different sides",
            "with padding_side set, the two agree",
            FolderEdit.setting(padding_side="left"),
            on_both=True,
        )
    if config.get("add_prefix_space") is not None and any(map(_is_version_4, (scene.reference, scene.other))):
        yield Experiment(
            "loader-routing",
            "add_prefix_space makes transformers 4 convert tokenizer.model and ignore tokenizer.json",
            "with that key null the two agree",
            FolderEdit.setting(add_prefix_space=None),
            on_both=True,
        )


def _is_version_4(side: Side) -> bool:
    return side.info.versions.get("transformers", "").startswith("4.")


def _between(base: Model, model: Model) -> Iterator[Experiment]:
    """One backend reads two folders."""
    before, after = base.digests(), model.digests()
    if before == after:
        summary = "the files are the same, and the spelling of the model's name picks another class"
        yield Experiment(
            "loader-routing", summary, "under neutral names the two agree", FolderEdit(), on_both=True
        )
    old, new = base.settings(TOKENIZER_CONFIG), model.settings(TOKENIZER_CONFIG)
    for key, cause in _SETTINGS.items():
        if (was := old.get(key, ABSENT)) != (now := new.get(key, ABSENT)):
            summary = f"{key} in {TOKENIZER_CONFIG} was {was!r}, and is {now!r}"
            fix = f"Put {key} back, unless the model was trained with this change."
            yield Experiment(
                cause,
                summary,
                "with that key put back the two agree",
                FolderEdit.setting(**{key: was}),
                fix=fix,
            )
    presence = ("tokenizer.json" in before) != ("tokenizer.json" in after)
    for name in ("config.json", *["tokenizer.json"] * presence):
        if before.get(name) != after.get(name):
            yield Experiment(
                "loader-routing",
                f"{name} was {'removed' if name not in after else 'changed' if name in before else 'added'}, "
                "so transformers loads the tokenizer in another way",
                f"with {name} as it was, the two agree",
                FolderEdit(((name, base.folder / name if name in before else None),)),
            )


def explain_refusal(scene: Scene, mismatch: Mismatch) -> Diagnosis:
    """The other side would not load a folder that the reference loads."""
    other = scene.other
    if other.info.independent or other.model is None:
        return Diagnosis(
            "implementation-gap", f"{other.kind} cannot load this tokenizer", "loader", key="load"
        )
    config = other.model.settings(TOKENIZER_CONFIG)
    suspects = {key: value for key, value in _NEWER_SPELLINGS.items() if config.get(key) not in (None, value)}
    for changes in (*({key: value} for key, value in suspects.items()), suspects):
        mended = scene.edited(other, FolderEdit.setting(**changes)) if changes else None
        if mended and Pair(scene.reference, mended).agrees_on(mismatch.case):
            how = " and ".join(
                f"remove {key}" if value == ABSENT else f"set {key} to {value or 'null'}"
                for key, value in changes.items()
            )
            return Diagnosis(
                "unloadable-across-versions",
                f"one version cannot load what another saved, for {' and '.join(changes)}",
                "loader",
                "with that changed it loads, and gives the same IDs",
                fix=f"In {TOKENIZER_CONFIG}, {how}. Or ship the original tokenizer files.",
            )
    return Diagnosis(
        "unloadable-across-versions", "one side cannot load a folder that the other loads", "loader"
    )
