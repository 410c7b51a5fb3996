"""The server has what training depended on: its template arguments, and parsers for its calls and reasoning.

Why it matters: The trained rows show what the model expects, and vLLM's defaults know nothing of that. A
missing argument changes every prompt. With no parser, a request with tools is refused, and reasoning reaches
the client as part of the answer. Each is an error.

Example: Every row has `chat_template_kwargs={"enable_thinking": false}`, and the server has no such default.

Fix: Serve with the flags that `parity serve-config` writes.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "contract-met",
    Cause.TEMPLATE_HIDDEN_INPUTS,
    "chat template",
    "`parity serve-config` writes the flags that training calls for.",
    seen=Seen.MISMATCH,
)
