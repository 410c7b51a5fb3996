"""The tokenizer and the model's configs name the same BOS and pad IDs.

Why it matters: Some code reads the tokenizer and some reads the config, so they start or pad a sequence
differently.

Example: A pad token was added to the tokenizer, and `config.json` still has the old `pad_token_id`.

Fix: Name the same IDs in `tokenizer_config.json`, `config.json` and `generation_config.json`.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.declared import declared
from parity.rules.rule import Rule, only_metadata


def _roles_disagree(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    for role in ("bos", "pad"):
        ours = inspected.facts.role_id(role)
        others = {
            f"{file} {role}_token_id": ids[0]
            for file, ids in declared(inspected.model, f"{role}_token_id").items()
            if ours is not None and ours not in ids and ids[0] >= 0
        }
        if others:
            summary = f"the tokenizer and the model's config name different {role.upper()} IDs"
            yield Violation(summary, role, values={f"the tokenizer's {role}": ours, **others})


RULE = Rule(
    "roles-agree",
    Cause.EOS_PAD_DRIFT,
    "special IDs",
    "Name the same IDs in tokenizer_config.json, config.json and generation_config.json.",
    _roles_disagree,
    only_metadata,
)
