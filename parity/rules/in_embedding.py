"""Every token's ID is below the `vocab_size` of `config.json`.

Why it matters: An ID that has no row in the embedding crashes the model, or the server rejects the request.
This is an error.

Example: A token was added with `add_tokens`, and the embedding was not resized.

Fix: If the model was trained with the token, ship the weights and the configs that training saved. If
not, remove the token, or call `resize_token_embeddings` and train.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule, only_metadata
from parity.severity import Seen


def _beyond_embedding(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    rows, last = inspected.model.config_value("vocab_size"), inspected.facts.size - 1
    if type(rows) is int and last >= rows:
        summary = f"{inspected.piece(last)} has the ID {last}, and config.json has vocab_size {rows}"
        yield Violation(summary, values={"the highest ID": last, "config.json vocab_size": rows})


RULE = Rule(
    "in-embedding",
    Cause.ADDED_TOKEN_DRIFT,
    "added tokens",
    "If the model was trained with this token, ship the weights and the configs that training saved: these "
    "may be the base model's. If not, remove the token, or call resize_token_embeddings and train.",
    _beyond_embedding,
    only_metadata,
    seen=Seen.DOES_NOT_FIT,
)
