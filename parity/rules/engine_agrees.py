"""A running vLLM engine uses the expected token IDs, and decodes its output correctly.

Why it matters: The other checks run vLLM's API server without a model. Only `parity smoke` runs the whole
engine.

Example: The engine's `prompt_token_ids` for a chat differ from the IDs that transformers gives it.

Fix: Follow the finding's own fix, and give `parity check` the flags that the engine runs with
(`--serve-args`).
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule("engine-agrees", Cause.UNKNOWN, "engine", Cause.UNKNOWN.fix, seen=Seen.MISMATCH)
