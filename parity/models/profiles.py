"""A profile says how a model's table prompts are worded, and which tokens delimit its records."""

import re
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from parity.errors import InputError
from parity.models.facts import Facts
from parity.models.locate import Model
from parity.settings import convert, read_toml
from parity.storage import read_json

INSTRUCTION = "Generate a JSONL dataset with the following columns: "
_PLACEHOLDERS = ("{instruction}", "{schema}", "{prefill}")
_PLACEHOLDER = re.compile("|".join(map(re.escape, _PLACEHOLDERS)))
_USUAL_CONTEXT = 2048

TokenLookup = Callable[[str], int | None]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str = "custom"
    template: str
    instruction: str = INSTRUCTION
    add_bos: bool
    add_eos: bool
    bos_token: str
    bos_id: int
    eos_token: str
    eos_id: int
    context: int
    pad_id: int | None = None

    def fill(self, schema: str, prefill: str = "") -> str:
        # One pass, so that a column named "{prefill}" stays as it is.
        values = dict(zip(_PLACEHOLDERS, (self.instruction, schema, prefill), strict=True))
        return _PLACEHOLDER.sub(lambda found: values[found[0]], self.template)


_TINYLLAMA = Profile(
    name="tinyllama",
    template="[INST] {instruction} {schema} [/INST]{prefill}",
    add_bos=True,
    add_eos=True,
    bos_token="<s>",
    bos_id=1,
    eos_token="</s>",
    eos_id=2,
    context=2048,
)
PROFILES = {
    "tinyllama": _TINYLLAMA,
    "mistral": replace(
        _TINYLLAMA,
        name="mistral",
        template="[INST] {instruction} \n\n {schema} [/INST]{prefill}",
        context=12288,
    ),
    "smollm3": Profile(
        name="smollm3",
        template="user\n {instruction} {schema} <|im_end|> \n assistant\n{prefill}",
        add_bos=True,
        add_eos=False,
        bos_token="<|im_start|>",
        bos_id=128011,
        eos_token="<|im_end|>",
        eos_id=128012,
        context=12288,
    ),
}

# Entries that tell the three vocabularies from others, and that fine-tuning leaves alone.
_SIGNATURES = {
    "tinyllama": {"▁Hello": 15043, "▁world": 3186},
    "mistral": {"▁Hello": 23325, "[INST]": 3},
    "smollm3": {"Hello": 9906, "<|im_start|>": 128011},
}


def choose_profile(choice: str | Profile | None, model: Model, facts: Facts, lookup: TokenLookup) -> Profile:
    """Returns the profile that `choice` names, by name or by file.

    With no choice, it returns the built-in profile that matches the vocabulary, or else a generic one.
    """
    if choice is None:
        profile = _recognise(model, facts, lookup) or _generic(model, facts)
    else:
        profile = choice if isinstance(choice, Profile) else PROFILES.get(choice) or _read(Path(choice))
        if problem := _problem(profile, facts, lookup):
            label = choice if isinstance(choice, str) else profile.name
            raise InputError(f"Profile {label} does not fit {model.name}: {problem}")
    pads = (profile.pad_id, facts.role_id("pad"), profile.eos_id)
    return replace(profile, pad_id=next(pad for pad in pads if pad is not None))


def _recognise(model: Model, facts: Facts, lookup: TokenLookup) -> Profile | None:
    for name, signature in _SIGNATURES.items():
        known = all(lookup(token) == token_id for token, token_id in signature.items())
        if known and not _problem(PROFILES[name], facts, lookup):
            # Llama 2 and its kin have TinyLlama's vocabulary, and longer contexts.
            own = model.context_length() if name == "tinyllama" else None
            return replace(PROFILES[name], context=max(PROFILES[name].context, own or 0))
    return None


def _generic(model: Model, facts: Facts) -> Profile:
    start = facts.roles.get("bos") or facts.roles.get("cls")
    end = facts.roles.get("eos") or facts.roles.get("sep")
    if end is None:
        raise InputError(
            f"{model.name} has no EOS token, so its records cannot be framed. "
            "Set eos_token in tokenizer_config.json, or give a profile file."
        )
    return Profile(
        name="generic",
        template="{instruction} {schema}\n{prefill}",
        add_bos=start is not None,
        add_eos=False,
        bos_token=(start or end).content,
        bos_id=(start or end).id,
        eos_token=end.content,
        eos_id=end.id,
        context=model.context_length() or _USUAL_CONTEXT,
    )


def _problem(profile: Profile, facts: Facts, lookup: TokenLookup) -> str | None:
    for placeholder in _PLACEHOLDERS:
        if (count := profile.template.count(placeholder)) != 1:
            return f"its template holds {placeholder} {count} times. It must hold it once."
    for token, token_id in ((profile.bos_token, profile.bos_id), (profile.eos_token, profile.eos_id)):
        if (found := lookup(token)) != token_id:
            actual = "has no such token" if found is None else f"gives it {found}"
            return (
                f"it gives {token!r} the ID {token_id}, and the tokenizer {actual}. Choose another profile."
            )
    if facts.role_id("eos") not in (None, profile.eos_id):
        return (
            f"its EOS is {profile.eos_token!r}, and the tokenizer's is {facts.roles['eos'].content!r}. "
            "Choose another profile."
        )
    return None if profile.context > 0 else "its context must be above 0."


def _read(path: Path) -> Profile:
    if not path.is_file():
        raise InputError(f"There is no profile {str(path)!r}. Use {', '.join(PROFILES)} or a file's path.")
    document = read_json(path, "Fix that line.") if path.suffix == ".json" else read_toml(path)
    return convert(document, Profile, path)
