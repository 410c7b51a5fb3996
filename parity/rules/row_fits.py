"""Each of your texts and chats fits the context.

Why it matters: A trainer cuts off the end of a longer row, and its stop token with it. A server rejects it.
This is an error.

Example: A chat takes 9,100 tokens, and the model's context is 8,192.

Fix: Raise the server's `--max-model-len`, or `--context` where that sets the limit. Or split the row.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "row-fits",
    Cause.INPUT_HANDLING,
    "length",
    "Raise --context, or split the row. Nothing is truncated.",
    seen=Seen.DOES_NOT_FIT,
)
