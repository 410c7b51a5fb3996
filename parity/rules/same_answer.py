"""Every backend gives the same token IDs and text as the library that training used.

Why it matters: That library is the reference, transformers by default. Where a backend differs, the model is
served IDs that it was not trained on. The finding's cause says why they differ.

Example: transformers rebuilds a Llama tokenizer's pre-tokenizer as it loads it, and `tokenizers` reads the
file as it is. A text that starts with a space gets different IDs.

Fix: Follow the finding's own fix, which depends on its cause. `parity repro` replays the input.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule("same-answer", Cause.UNKNOWN, "encode", Cause.UNKNOWN.fix, seen=Seen.MISMATCH)
