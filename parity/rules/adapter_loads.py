"""vLLM can load a LoRA adapter onto its base model, and the flags tell it to.

Why it matters: vLLM loads only low-rank matrices, and never resizes the base model's embedding. An adapter
that holds more stops the server from starting. vLLM's own checks read the adapter's config and the names of
its tensors. It also ignores an adapter's `embed_tokens` and `lm_head` unless a flag enables them, and then
new tokens are served untrained. Each is an error. So is a folder whose adapter weights are missing, empty,
cut short or a Git LFS pointer, an adapter that was put on a compiled, wrapped or headless model, whose layers
have other names, and one that was trained on a model of another hidden size, or with more layers. A
classifier's adapter must bring a head that vLLM can load, unless its base model has one.

Example: An adapter was trained with new tokens and `modules_to_save=["embed_tokens", "lm_head"]`.

Fix: Merge such an adapter with `merge_and_unload()`, and serve the merged model. For any other, serve with
the flags that `parity serve-config` writes.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

TRAIN_PLAIN_LORA = "Train a plain LoRA adapter in its place."
RULE = Rule(
    "adapter-loads",
    Cause.WEIGHTS_MISMATCH,
    "weights",
    "Merge the adapter with merge_and_unload(), and serve the merged model with the adapter's tokenizer.",
    seen=Seen.DOES_NOT_FIT,
)
