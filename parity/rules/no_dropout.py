"""BPE dropout is off.

Why it matters: With dropout, one text gets different IDs each time. While it is on, the rules that tokenize
text are skipped.

Example: `tokenizer.json` was saved during training, with `"dropout": 0.1`.

Fix: Set `dropout` to `null` in `tokenizer.json`.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule, only_metadata


def _drops_merges(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    if dropout := inspected.pipeline and inspected.pipeline.dropout:
        yield Violation(
            "BPE dropout is on, so token IDs are random, and the rules that tokenize text were skipped",
            values={"dropout": dropout},
        )


RULE = Rule(
    "no-dropout",
    Cause.MODEL_OPTIONS_CHANGED,
    "model options",
    "Set dropout to null in tokenizer.json.",
    _drops_merges,
    only_metadata,
)
