"""An embedding that was resized for new tokens is shipped with those tokens.

Why it matters: A folder that has lost its new tokens matches the base model in all else, so a comparison with
that model would pass. This is an error where there is no snapshot, the tokenizer has the base model's size,
and `vocab_size` is larger than that and not the base model's. A multiple of 8 is taken for padding, so a loss
that leaves such a size needs a snapshot or trained rows to be seen.

Example: Training added two tokens, and `vocab_size` went from 49152 to 49154. Then a merge script saved the
base model's tokenizer, which has 49152 tokens.

Fix: Ship the tokenizer that training used. If the model was trained with rows that have no token, accept the
finding by its ID.
"""

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule
from parity.severity import Seen

_PADDING = 8


def lost_tokens(base: InspectedModel, tuned: InspectedModel) -> Violation | None:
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
