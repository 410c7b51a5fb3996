"""Causes that lie outside tokenizer.json. Each is proven by loading an edited copy of the folder."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from parity.backends import Side
from parity.backends.serve_args import TOKENIZER_MODE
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


def explain_by_folder(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    model, base = comparison.other.model, comparison.reference.model
    if model is None:
        return None
    if base is None or base.folder == model.folder:
        return next(_within(comparison, mismatch, model), None)
    return next(_between(comparison, mismatch, base, model), None)


def _cures(comparison: Comparison, mismatch: Mismatch, edit: FolderEdit, on_both: bool = False) -> bool:
    """Tells whether the sides agree on edited copies, and still differ on copies with no edit."""

    def agree_after(edit: FolderEdit) -> bool:
        reference = comparison.edited(comparison.reference, edit) if on_both else comparison.reference
        # A server reads none of our copies, so only the reference can move towards it.
        stays = on_both and comparison.other.traits.remote
        other = comparison.other if stays else comparison.edited(comparison.other, edit)
        return reference is not None and other is not None and Pair(reference, other).agrees_on(mismatch.case)

    return agree_after(edit) and (edit == FolderEdit() or not agree_after(FolderEdit()))


def _within(comparison: Comparison, mismatch: Mismatch, model: Model) -> Iterator[Diagnosis]:
    """Tries the edits that suit two backends which read one folder."""
    cures, config = partial(_cures, comparison, mismatch), model.settings(TOKENIZER_CONFIG)
    uses_mistral_common = comparison.other.info.uses_mistral_common
    routing = routes_to_mistral_common(model.files)
    is_routed = comparison.other.traits.follows_tokenizer_mode and comparison.options.tokenizer_mode == "auto"
    removed = FolderEdit(tuple((name, None) for name in routing))
    if routing and uses_mistral_common and is_routed and cures(removed):
        yield Diagnosis(
            Cause.LOADER_ROUTING,
            f"{' and '.join(routing)} make vLLM load mistral-common in place of transformers",
            "loader",
            "without those files {both} agree",
            "mistral-common",
            "Serve with --tokenizer-mode hf and check with the same flag, or train with mistral-common.",
        )
    versioned = any(matches(name, MISTRAL_TOKENIZERS) for name in model.files)
    as_v3 = FolderEdit((("tokenizer.model", None), ("tokenizer.model.v3", model.folder / "tokenizer.model")))
    if uses_mistral_common and not versioned and isinstance(mismatch.case, Chat) and cures(as_v3):
        yield Diagnosis(
            Cause.LOADER_ROUTING,
            "mistral-common treats a file named tokenizer.model as version 1, whose chats have no control "
            "tokens",
            "loader",
            "named tokenizer.model.v3, it gives the same IDs",
            "mistral-version",
            "Ship the file under its version's name, or serve with --tokenizer-mode hf.",
        )
    if config.get("fix_mistral_regex") and cures(FolderEdit.setting(fix_mistral_regex=ABSENT), on_both=True):
        summary = "fix_mistral_regex makes transformers replace the split pattern"
        proof = "without that key {both} agree"
        yield Diagnosis(Cause.REGEX_PATCHED, summary, "loader", proof, "fix_mistral_regex")
    if isinstance(mismatch.case, Pad) and cures(FolderEdit.setting(padding_side="left"), on_both=True):
        summary = "{both} load classes that pad on different sides"
        proof = "with padding_side set, {both} agree"
        yield Diagnosis(Cause.LOADER_ROUTING, summary, "loader", proof, "padding_side")
    sides = {"{reference}": comparison.reference, "{other}": comparison.other}
    version_4 = next((name for name, side in sides.items() if _is_version_4(side)), None)
    if (
        config.get("add_prefix_space") is not None
        and version_4
        and cures(FolderEdit.setting(add_prefix_space=None), on_both=True)
    ):
        summary = f"add_prefix_space makes {version_4} convert tokenizer.model and ignore tokenizer.json"
        proof = "with that key null {both} agree"
        yield Diagnosis(Cause.LOADER_ROUTING, summary, "loader", proof, "add_prefix_space")


def _is_version_4(side: Side) -> bool:
    return side.info.versions.get("transformers", "").startswith("4.")


def _between(comparison: Comparison, mismatch: Mismatch, base: Model, model: Model) -> Iterator[Diagnosis]:
    """Tries the edits that suit one backend which reads two folders."""
    cures, before, after = partial(_cures, comparison, mismatch), base.digests(), model.digests()
    if before == after and cures(FolderEdit(), on_both=True):
        summary = (
            "the files are the same, and transformers picks a different tokenizer class because of the "
            "model's name"
        )
        yield Diagnosis(Cause.LOADER_ROUTING, summary, "loader", "under neutral names {both} agree", "name")
    old, new = base.settings(TOKENIZER_CONFIG), model.settings(TOKENIZER_CONFIG)
    for key, cause in _SETTINGS.items():
        was, now = old.get(key, ABSENT), new.get(key, ABSENT)
        if was != now and cures(FolderEdit.setting(**{key: was})):
            summary = f"{key} in {TOKENIZER_CONFIG} was {was!r}, and is {now!r}"
            fix = f"Put {key} back, unless the model was trained with this change."
            yield Diagnosis(cause, summary, "loader", "with that key put back {both} agree", key, fix)
    came_or_went = ("tokenizer.json" in before) != ("tokenizer.json" in after)
    for name in ("config.json", "tokenizer.json") if came_or_went else ("config.json",):
        put_back = FolderEdit(((name, base.folder / name if name in before else None),))
        if before.get(name) != after.get(name) and cures(put_back):
            how = "removed" if name not in after else "changed" if name in before else "added"
            summary = f"{name} was {how}, so transformers loads the tokenizer differently"
            proof = f"with {name} as it was, {{both}} agree"
            yield Diagnosis(Cause.LOADER_ROUTING, summary, "loader", proof, name)


def explain_refusal(comparison: Comparison, mismatch: Mismatch) -> Diagnosis:
    """Explains why the other side would not load a folder that the reference loads."""
    other = comparison.other
    if other.info.independent or other.model is None:
        return Diagnosis(Cause.IMPLEMENTATION_GAP, "{other} cannot load this tokenizer", "loader", key="load")
    config = other.model.settings(TOKENIZER_CONFIG)
    suspects = {key: value for key, value in NEWER_SPELLINGS.items() if config.get(key) not in (None, value)}
    for changes in (*({key: value} for key, value in suspects.items()), suspects):
        if changes and _cures(comparison, mismatch, FolderEdit.setting(**changes)):
            how = " and ".join(
                f"remove {key}" if value == ABSENT else f"set {key} to {value or 'null'}"
                for key, value in changes.items()
            )
            return Diagnosis(
                Cause.UNLOADABLE_ACROSS_VERSIONS,
                "{other} cannot load what another version of transformers saved, because of "
                f"{' and '.join(changes)}",
                "loader",
                "with that changed it loads, and gives the same IDs",
                fix=f"In {TOKENIZER_CONFIG}, {how}. Or ship the original tokenizer files.",
            )
    return _refused_by_flag(comparison) or Diagnosis(
        Cause.UNLOADABLE_ACROSS_VERSIONS, "{other} cannot load a folder that {reference} loads", "loader"
    )


def _refused_by_flag(comparison: Comparison) -> Diagnosis | None:
    """A serve line that was written for another model may name a loader that this folder has no files for."""
    flags, options = comparison.serve_flags(), comparison.options
    tries = {flag: replace(options, serve_args=flags.without([flag]).words()) for flag in flags.significant}
    if options.tokenizer_mode != "auto":
        words = flags.without([TOKENIZER_MODE]).words()
        tries = tries | {TOKENIZER_MODE: replace(options, tokenizer_mode="auto", serve_args=words)}
    for flag, without in tries.items():
        if comparison.restarted(without):
            summary, fix = f"with {flag}, {{other}} cannot load this folder", f"Serve without {flag}."
            return Diagnosis(Cause.LOADER_ROUTING, summary, "loader", "without it, it loads", flag, fix)
    return None
