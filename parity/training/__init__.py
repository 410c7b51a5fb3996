"""Training a byte-level BPE tokenizer, and saving it for transformers and vLLM."""

from parity.training.tokenizer import BPETokenizer

__all__ = ["BPETokenizer"]
