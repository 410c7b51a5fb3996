"""Causes that lie outside tokenizer.json. Each is proven by loading an edited copy of the folder."""

from collections.abc import Iterator
from dataclasses import dataclass

from parity.backends import Side
from parity.cases import Chat, Pad
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models import Model
from parity.models.editing import ABSENT, FolderEdit
from parity.models.files import MISTRAL_TOKENIZERS, TOKENIZER_CONFIG, matches, routes_to_mistral_common

_SETTINGS = {
    "tokenizer_class": Cause.CLASS_REBUILDS_PIPELINE,
    "legacy": Cause.PREFIX_AFTER_SPECIAL,
    "add_prefix_space": Cause.PREFIX_AT_START,
    "fix_mistral_regex": Cause.REGEX_PATCHED,
    "add_bos_token": Cause.BOS_EOS_COUNT,
    "add_eos_token": Cause.BOS_EOS_COUNT,
    "clean_up_tokenization_spaces": Cause.DECODE_OPTIONS,
    "padding_side": Cause.EOS_PAD_DRIFT,
    "pad_token": Cause.EOS_PAD_DRIFT,
}
NEWER_SPELLINGS = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "extra_special_tokens": ABSENT,
    "add_prefix_space": None,
}


@dataclass(frozen=True)
class Experiment:
    cause: Cause
    key: str
    summary: str
    proof: str
    edit: FolderEdit
    on_both: bool = False
    fix: str | None = None


def explain_by_folder(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    model, base = comparison.other.model, comparison.reference.model
    if model is None:
        return None
    same_folder = base is None or base.folder == model.folder
    for experiment in (
        _within(comparison, model, mismatch) if same_folder or base is None else _between(base, model)
    ):
        if _cures(comparison, experiment.edit, mismatch, experiment.on_both):
            return Diagnosis(
                experiment.cause,
                experiment.summary,
                "loader",
                experiment.proof,
                experiment.key,
                experiment.fix,
            )
    return None


def _cures(comparison: Comparison, edit: FolderEdit, mismatch: Mismatch, on_both: bool = False) -> bool:
    """Tells whether the sides agree on edited copies, and still differ on copies with no edit."""

    def agree_after(edit: FolderEdit) -> bool:
        reference = comparison.edited(comparison.reference, edit) if on_both else comparison.reference
        # A server reads none of our copies, so only the reference can move towards it.
        stays = on_both and comparison.other.traits.remote
        other = comparison.other if stays else comparison.edited(comparison.other, edit)
        return reference is not None and other is not None and Pair(reference, other).agrees_on(mismatch.case)

    return agree_after(edit) and (edit == FolderEdit() or not agree_after(FolderEdit()))


def _within(comparison: Comparison, model: Model, mismatch: Mismatch) -> Iterator[Experiment]:
    """Yields the edits to try where two backends read one folder."""
    config, uses_mistral_common = model.settings(TOKENIZER_CONFIG), comparison.other.info.uses_mistral_common
    routing = routes_to_mistral_common(model.files)
    if (
        routing
        and uses_mistral_common
        and comparison.other.traits.follows_tokenizer_mode
        and comparison.options.tokenizer_mode == "auto"
    ):
        yield Experiment(
            Cause.LOADER_ROUTING,
            "mistral-common",
            f"{' and '.join(routing)} make vLLM load mistral-common in place of transformers",
            "without those files {both} agree",
            FolderEdit(tuple((name, None) for name in routing)),
            fix="Serve with --tokenizer-mode hf and check with the same flag, or train with mistral-common.",
        )
    versioned = any(matches(name, MISTRAL_TOKENIZERS) for name in model.files)
    if uses_mistral_common and not versioned and isinstance(mismatch.case, Chat):
        yield Experiment(
            Cause.LOADER_ROUTING,
            "mistral-version",
            "mistral-common takes a file named tokenizer.model for version 1, "
            "whose chats have no control tokens",
            "named tokenizer.model.v3, it gives the same IDs",
            FolderEdit((("tokenizer.model", None), ("tokenizer.model.v3", model.folder / "tokenizer.model"))),
            fix="Ship the file under its version's name, or serve with --tokenizer-mode hf.",
        )
    if config.get("fix_mistral_regex"):
        yield Experiment(
            Cause.REGEX_PATCHED,
            "fix_mistral_regex",
            "fix_mistral_regex makes transformers replace the split pattern",
            "without that key {both} agree",
            FolderEdit.setting(fix_mistral_regex=ABSENT),
            on_both=True,
        )
    if isinstance(mismatch.case, Pad):
        yield Experiment(
            Cause.LOADER_ROUTING,
            "padding_side",
            "{both} load classes that pad on different sides",
            "with padding_side set, {both} agree",
            FolderEdit.setting(padding_side="left"),
            on_both=True,
        )
    if config.get("add_prefix_space") is not None and any(
        map(_is_version_4, (comparison.reference, comparison.other))
    ):
        yield Experiment(
            Cause.LOADER_ROUTING,
            "add_prefix_space",
            "add_prefix_space makes transformers 4 convert tokenizer.model and ignore tokenizer.json",
            "with that key null {both} agree",
            FolderEdit.setting(add_prefix_space=None),
            on_both=True,
        )


def _is_version_4(side: Side) -> bool:
    return side.info.versions.get("transformers", "").startswith("4.")


def _between(base: Model, model: Model) -> Iterator[Experiment]:
    """Yields the edits to try where one backend reads two folders."""
    before, after = base.digests(), model.digests()
    if before == after:
        summary = "the files are the same, and the spelling of the model's name picks another class"
        yield Experiment(
            Cause.LOADER_ROUTING,
            "name",
            summary,
            "under neutral names {both} agree",
            FolderEdit(),
            on_both=True,
        )
    old, new = base.settings(TOKENIZER_CONFIG), model.settings(TOKENIZER_CONFIG)
    for key, cause in _SETTINGS.items():
        if (was := old.get(key, ABSENT)) != (now := new.get(key, ABSENT)):
            summary = f"{key} in {TOKENIZER_CONFIG} was {was!r}, and is {now!r}"
            fix = f"Put {key} back, unless the model was trained with this change."
            yield Experiment(
                cause,
                key,
                summary,
                "with that key put back {both} agree",
                FolderEdit.setting(**{key: was}),
                fix=fix,
            )
    came_or_went = ("tokenizer.json" in before) != ("tokenizer.json" in after)
    for name in ("config.json", "tokenizer.json") if came_or_went else ("config.json",):
        if before.get(name) != after.get(name):
            yield Experiment(
                Cause.LOADER_ROUTING,
                name,
                f"{name} was {'removed' if name not in after else 'changed' if name in before else 'added'}, "
                "so transformers loads the tokenizer in another way",
                f"with {name} as it was, {{both}} agree",
                FolderEdit(((name, base.folder / name if name in before else None),)),
            )


def explain_refusal(comparison: Comparison, mismatch: Mismatch) -> Diagnosis:
    """Explains why the other side would not load a folder that the reference loads."""
    other = comparison.other
    if other.info.independent or other.model is None:
        return Diagnosis(Cause.IMPLEMENTATION_GAP, "{other} cannot load this tokenizer", "loader", key="load")
    config = other.model.settings(TOKENIZER_CONFIG)
    suspects = {key: value for key, value in NEWER_SPELLINGS.items() if config.get(key) not in (None, value)}
    for changes in (*({key: value} for key, value in suspects.items()), suspects):
        if changes and _cures(comparison, FolderEdit.setting(**changes), mismatch):
            how = " and ".join(
                f"remove {key}" if value == ABSENT else f"set {key} to {value or 'null'}"
                for key, value in changes.items()
            )
            return Diagnosis(
                Cause.UNLOADABLE_ACROSS_VERSIONS,
                f"one version cannot load what another saved, for {' and '.join(changes)}",
                "loader",
                "with that changed it loads, and gives the same IDs",
                fix=f"In {TOKENIZER_CONFIG}, {how}. Or ship the original tokenizer files.",
            )
    return Diagnosis(
        Cause.UNLOADABLE_ACROSS_VERSIONS, "{other} cannot load a folder that {reference} loads", "loader"
    )
