"""Each trained span of a row covers a whole answer with its stop token.

Why it matters: a model learns only the tokens that the loss covers. If the stop token is masked or cut off,
it does not learn to stop. A span may also cover the whole text before the answer, and may skip whole turns
or a whole reasoning block. It may not skip the row's `completion`. In a rollout, it may skip a tool's result
that stands between a pair of tags.

Example: the pad token is EOS, and the collator masks every pad token, so no EOS is ever trained.

Fix: make the labels from the final IDs, and train each answer from its first token to its stop token.
"""

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.inputs.trained import Document, each_document
from parity.inputs.trained.causes import OF_MASK
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "trained-mask",
    Cause.LOSS_MASK,
    "labels",
    Cause.LOSS_MASK.fix,
    each_document(lambda document: document.violations(OF_MASK)),
    takes=(Document, TrainedRow),
    seen=Seen.WRONG_TRAINED_ROW,
)
