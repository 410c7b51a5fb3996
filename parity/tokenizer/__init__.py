"""The Rust tokenizer, and the ways to put it under transformers and vLLM.

Importing this loads neither transformers nor tokenizers.
"""

from parity.tokenizer.core import Tokenizer
from parity.tokenizer.errors import UnsupportedTokenizerError
from parity.tokenizer.patching import maybe_patch, patch_transformers, unpatch_transformers
from parity.tokenizer.swapping import core_calls, swap

__all__ = [
    "Tokenizer",
    "UnsupportedTokenizerError",
    "core_calls",
    "maybe_patch",
    "patch_transformers",
    "swap",
    "unpatch_transformers",
]
