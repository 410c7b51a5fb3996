"""The model tokenizes, renders chats and stops as its baseline does.

Why it matters: The baseline is a snapshot from training (`--against`) or the base model (`--base`). The
weights learned its IDs, so a change that came after training makes the model worse, with no error.

Example: A merge script saved the base model's tokenizer over the fine-tune's, so the added tokens are gone.

Fix: Ship the files that training used; `parity fix` restores what it can. If the model was trained with the
change, accept it with `parity accept`.
"""

from parity.causes import COPY_BASE_FILES, Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule("baseline-kept", Cause.UNKNOWN, "baseline", COPY_BASE_FILES, seen=Seen.CHANGE)
