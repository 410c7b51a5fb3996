"""Puts one changed part of a tokenizer back as its baseline has it, in every file that states that part."""

from itertools import product
from typing import Any

from parity.compare.changes.listing import SETTING, TEMPLATES, TokenizerState
from parity.compare.changes.pooling_settings import POOLING_CAUSES
from parity.compare.changes.settings import LACKS_CONFIG, STOP_IDS
from parity.models.editing import ABSENT
from parity.models.files import CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG
from parity.models.pipeline import STAGES
from parity.repair.draft import Draft
from parity.storage import read_bytes

TOKENIZER_FILE = "tokenizer.json"
_ROLES_FILE = "special_tokens_map.json"
_TEMPLATE_FILE = "chat_template.jinja"
_TEMPLATE_FOLDER = "additional_chat_templates/"
_LOADER_KEYS = ("tokenizer_class", "legacy", "add_prefix_space", "fix_mistral_regex")
_TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")


def undo(part: str, old: TokenizerState, new: TokenizerState, draft: Draft) -> None:
    """Makes no edit where the baseline does not hold enough, as a snapshot does not of the merges."""
    if part == TEMPLATES:
        _templates(old, draft)
    elif part.startswith(SETTING):
        _setting(part.removeprefix(SETTING), old, draft)
    elif part in ("added_tokens", "added_flags"):
        _added_tokens(part, old, new, draft)
    elif part in old.built.digests:
        if part in old.written.parts and old.written.digests.get(part) != new.written.digests.get(part):
            write_part(part, old.written.parts[part], draft)
        if old.built.digests[part] != new.built.digests.get(part):
            keys = ("add_bos_token", "add_eos_token") if part == "post_processor" else _LOADER_KEYS
            _copy_keys(old, draft, TOKENIZER_CONFIG, *keys)


def write_part(part: str, value: Any, draft: Draft) -> None:
    if TOKENIZER_FILE not in draft.model.files:
        return
    if part in STAGES:
        draft.set(TOKENIZER_FILE, part, to=value)
    elif part == "model_options":
        for key, option in value.items():
            if draft.read(TOKENIZER_FILE, "model", key) != ABSENT or option:
                draft.set(TOKENIZER_FILE, "model", key, to=option)
    elif part == "vocabulary":
        draft.set(TOKENIZER_FILE, "model", "vocab", to=value)
    else:
        as_text = any(isinstance(each, str) for each in draft.read(TOKENIZER_FILE, "model", "merges")[:1])
        merges = [" ".join(each) if as_text else list(each) for each in value]
        draft.set(TOKENIZER_FILE, "model", "merges", to=merges)


def _copy_keys(old: TokenizerState, draft: Draft, file: str, *keys: str) -> None:
    if old.model and file in draft.model.files:
        for key in keys:
            draft.set(file, key, to=old.model.settings(file).get(key, ABSENT))


def _templates(old: TokenizerState, draft: Draft) -> None:
    if old.templates is None:
        return
    files = {
        _TEMPLATE_FILE if name == "default" else f"{_TEMPLATE_FOLDER}{name}.jinja": text
        for name, text in old.templates.items()
        if name.isidentifier()
    }
    for name in draft.model.files:
        if (name == _TEMPLATE_FILE or name.startswith(_TEMPLATE_FOLDER)) and name not in files:
            draft.put(name, None)
    for name, text in files.items():
        draft.put(name, text.encode(), "the baseline's template")
    draft.set(TOKENIZER_CONFIG, "chat_template", to=ABSENT)


def _added_tokens(part: str, old: TokenizerState, new: TokenizerState, draft: Draft) -> None:
    """Puts back either which tokens there are or the flags of those that stayed, and leaves the other."""
    if "added_flags" not in old.built.parts or "added_flags" not in new.built.parts:
        return

    def table(was: Any, listed: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        ids, flags = was["added_tokens"], was["added_flags"]
        if part == "added_flags":
            return {token: entry | flags.get(token, {}) for token, entry in listed.items()}
        return {
            token: (listed.get(token) or {"content": token, **flags[token]}) | {"id": ids[token]}
            for token in sorted(ids, key=ids.get)
        }

    written = draft.read(TOKENIZER_FILE, "added_tokens")
    if isinstance(written, list) and "added_flags" in old.written.parts:
        restored = table(old.written.parts, {each["content"]: each for each in written})
        draft.set(TOKENIZER_FILE, "added_tokens", to=list(restored.values()))
    if isinstance(decoder := draft.read(TOKENIZER_CONFIG, "added_tokens_decoder"), dict):
        listed = {
            each["content"]: each | {"id": int(key)}
            for key, each in decoder.items()
            if isinstance(each, dict)
        }
        restored = {str(each.pop("id")): each for each in table(old.built.parts, listed).values()}
        for key in decoder | restored:
            draft.set(TOKENIZER_CONFIG, "added_tokens_decoder", key, to=restored.get(key, ABSENT))
    if part == "added_tokens":
        _unlist(new.built.parts[part].keys() - old.built.parts[part], draft)


def _unlist(gone: set[str], draft: Draft) -> None:
    """Takes tokens out of the other files that list added tokens."""
    for token in gone:
        draft.set("added_tokens.json", token, to=ABSENT)
    for file, key in product((TOKENIZER_CONFIG, _ROLES_FILE), _TOKEN_LISTS):
        if isinstance(tokens := draft.read(file, key), list):
            draft.set(file, key, to=[each for each in tokens if _content(each) not in gone])


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def _setting(name: str, old: TokenizerState, draft: Draft) -> None:
    value, (where, _, key) = old.settings[name], name.rpartition(" ")
    if name == LACKS_CONFIG:
        return  # The baseline's config need not describe these weights.
    if name in POOLING_CAUSES:
        return  # Such a setting is what several of sentence-transformers' files come to.
    if name == STOP_IDS:
        if old.model and GENERATION_CONFIG in old.model.files and GENERATION_CONFIG not in draft.model.files:
            draft.put(GENERATION_CONFIG, read_bytes(old.model.folder / GENERATION_CONFIG))
        elif old.model and "eos_token_id" in old.model.settings(GENERATION_CONFIG):
            _copy_keys(old, draft, GENERATION_CONFIG, "eos_token_id")
        else:
            draft.set(GENERATION_CONFIG, "eos_token_id", to=value[0] if len(value) == 1 else value)
    elif where:
        file = CONFIG if where == CONFIG else GENERATION_CONFIG
        is_one_id = key.endswith("_token_id") and isinstance(value, list) and len(value) == 1
        plain = value[0] if is_one_id else value
        if draft.read(file, key) != ABSENT or (file in draft.model.files and not key.endswith("_token_id")):
            draft.set(file, key, to=ABSENT if plain in (None, []) else plain)
    elif name.endswith("_token"):
        for file in (TOKENIZER_CONFIG, _ROLES_FILE):
            if file == TOKENIZER_CONFIG or draft.read(file, name) != ABSENT:
                draft.set(file, name, to=value[0] if value else None if file == TOKENIZER_CONFIG else ABSENT)
    elif not name.startswith("loads_"):
        draft.set(TOKENIZER_CONFIG, name, to=value)
