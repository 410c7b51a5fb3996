"""A running vLLM engine uses the IDs that the checks predict, and returns the text that its IDs spell.

Why it matters: The other checks run vLLM's request layer without a model. `parity smoke` runs the whole
engine, so it also sees what happens after that layer.

Example: The engine's `prompt_token_ids` for a chat differ from the IDs that transformers gives it.

Fix: Follow the finding's own fix, and give `parity check` the flags that the engine runs with
(`--serve-args`).
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule("engine-agrees", Cause.UNKNOWN, "engine", Cause.UNKNOWN.fix, seen=Seen.MISMATCH)
