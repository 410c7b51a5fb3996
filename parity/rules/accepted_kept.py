"""A change that you accepted for this model is still there.

Why it matters: You accepted the change because the model was trained with it. If it is lost, the folder
matches the base model again, and no other rule would notice. This is an error.

Example: Two new tokens were accepted. Then a merge script saved the base model's tokenizer over the
fine-tune's.

Fix: Ship the tokenizer and the configs that training used. Only if the model was trained again without the
change, remove its waiver.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "accepted-kept",
    Cause.UNKNOWN,
    "baseline",
    "Ship the tokenizer and the configs that training used: a merge or a copy may have put the base model's "
    "in their place. Only if the model was trained again without this change, remove the waiver.",
    seen=Seen.CHANGE,
)
