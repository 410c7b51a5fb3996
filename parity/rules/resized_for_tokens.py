"""An embedding that was trained with new tokens is shipped with those tokens.

Why it matters: A folder that has lost its new tokens matches the base model in all else, so a comparison with
that model would pass. This is an error where there is no snapshot, the tokenizer has the base model's size,
and `vocab_size` is larger than that and not the base model's. A multiple of 8 is taken for padding. New
tokens may also sit in spare rows. Then it is an error if `tokenizer.json` has only the base model's tokens,
and the other files name a token or an ID that it lacks. A loss that leaves no such trace needs a snapshot or
trained rows to be seen.

Example: Training added two tokens, and `vocab_size` went from 49152 to 49154. Then a merge script saved the
base model's tokenizer, which has 49152 tokens.

Fix: Ship the tokenizer that training used. If the model was trained with rows that have no token, accept the
finding by its ID.
"""

import json

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.declared import declared
from parity.models.files import TOKENIZER, TOKENIZER_CONFIG
from parity.rules.rule import Rule
from parity.severity import Seen

_PADDING = 8


def lost_tokens(base: InspectedModel, tuned: InspectedModel) -> Violation | None:
    return _resized_for_none(base, tuned) or _named_elsewhere(base, tuned)


def _named_elsewhere(base: InspectedModel, tuned: InspectedModel) -> Violation | None:
    """`save_pretrained` writes every token to tokenizer.json. A loader gives any other the next free ID."""
    model, size = tuned.model, base.facts.size
    if not (base.pipeline and tuned.pipeline and TOKENIZER in model.files):
        return None
    listed = model.listed_added_tokens() or []
    is_same = base.pipeline.digests["vocabulary"] == tuned.pipeline.digests["vocabulary"]
    if not is_same or any(each["id"] >= size for each in listed):
        return None
    # transformers 4 wrote each token's ID to these files too, and they bring it back as it was.
    decoder = model.settings(TOKENIZER_CONFIG).get("added_tokens_decoder") or {}
    numbered = {*map(int, decoder), *model.settings("added_tokens.json").values()}
    named = json.dumps([model.settings(TOKENIZER_CONFIG), model.settings("special_tokens_map.json")])
    for token in tuned.facts.added_tokens:
        if token.id >= size and token.id not in numbered and json.dumps(token.content) in named:
            summary = f"the tokenizer's settings name {tuned.piece(token.id)}, and tokenizer.json lacks it"
            return Violation(summary, "lost-tokens", values={"the ID that a loader gives it": token.id})
    for key in ("eos_token_id", "bos_token_id", "pad_token_id"):
        known = {each for ids in declared(base.model, key).values() for each in ids}
        for file, ids in declared(model, key).items():
            if unknown := [each for each in ids if each >= tuned.facts.size and each not in known]:
                summary = f"{file} has the {key} {unknown[0]}, and the tokenizer has no such token"
                return Violation(summary, "lost-tokens", values={f"{file} {key}": ids, "tokens": size})
    return None


def _resized_for_none(base: InspectedModel, tuned: InspectedModel) -> Violation | None:
    then, now = (each.model.config_value("vocab_size") for each in (base, tuned))
    size = tuned.facts.size
    if type(then) is not int or type(now) is not int or size != base.facts.size:
        return None
    if now == then or now <= size or now % _PADDING == 0:
        return None
    summary = (
        f"the embedding was resized from {then} to {now} rows, "
        f"and the tokenizer still has the base model's {size} tokens"
    )
    return Violation(summary, "lost-tokens", values={"config.json vocab_size": now, "tokens": size})


RULE = Rule(
    "resized-for-tokens",
    Cause.ADDED_TOKEN_DRIFT,
    "baseline",
    "Copy the tokenizer files of the training's checkpoint over this folder's: a merge script may have saved "
    "the base model's in their place.",
    seen=Seen.DOES_NOT_FIT,
)
