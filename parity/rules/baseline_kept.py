"""The model tokenizes, renders chats and stops as it did in training.

Why it matters: The weights learned the token IDs of the baseline: a training snapshot (`--against`) or the
base model (`--base`). A later change makes the model worse, with no error.

Example: A merge script saved the base model's tokenizer over the fine-tune's, so the added tokens are gone.

Fix: Ship the files that training used; `parity fix` restores what it can. If the model was trained with the
change, accept it with `parity accept`.
"""

from parity.causes import COPY_BASE_FILES, Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule("baseline-kept", Cause.UNKNOWN, "baseline", COPY_BASE_FILES, seen=Seen.CHANGE)
