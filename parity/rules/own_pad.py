"""The pad token is not the EOS token.

Why it matters: A collator that masks padding by its ID then masks every EOS too, and the model does not learn
to stop. Many models share the two; `--trained` shows whether that did harm.

Example: The training script sets `tokenizer.pad_token = tokenizer.eos_token`, and uses
`DataCollatorForLanguageModeling`.

Fix: Mask padding by position, or use a pad token of its own.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule, only_metadata


def _pads_with_eos(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    pad = inspected.facts.role_id("pad")
    if pad is not None and pad == inspected.facts.role_id("eos"):
        yield Violation(
            "pad_token is the EOS token, so a collator that masks padding by ID also masks every EOS",
            values={"pad": pad, "eos": pad},
            incidental=True,  # Most models do so. Trained rows show whether a trainer masked by ID.
        )


RULE = Rule(
    "own-pad",
    Cause.EOS_PAD_DRIFT,
    "special IDs",
    "Mask padding by position, not by ID.",
    _pads_with_eos,
    only_metadata,
    kinds=GENERATING,
)
