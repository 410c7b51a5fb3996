"""Training updates and saves the embedding rows of each new token that the rows use.

Why it matters: a token that the base model's tokenizer lacks starts with rows that mean nothing. If they are
frozen, the model cannot tell that token from other new ones, and does not learn to write it. Only
`ParityCallback` sees which weights are trained, so only its snapshots are checked for this. The base model
is the one that was loaded: an adapter that was merged in memory leaves no sign of the rows that it trained.

Example: a LoRA fine-tune adds `<|im_end|>` as EOS and resizes the embeddings, with no `modules_to_save`.

Fix: in the `LoraConfig`, set `modules_to_save=["embed_tokens", "lm_head"]`, or list the new IDs for both
layers in `trainable_token_indices`. After merging an earlier stage, save that model with its tokenizer, and
load it from there.
"""

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.inputs.trained import Document, noted_by_callback
from parity.inputs.trained.causes import OF_EMBEDDINGS, TRAIN_EMBEDDINGS
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "trained-embeddings",
    Cause.ADDED_TOKEN_DRIFT,
    "weights",
    TRAIN_EMBEDDINGS,
    noted_by_callback(OF_EMBEDDINGS),
    takes=(Document, TrainedRow),
    seen=Seen.WRONG_TRAINED_ROW,
)
