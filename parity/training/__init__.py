"""Trains a byte-level BPE tokenizer, and saves it for transformers and vLLM."""

from parity.training.tokenizer import BPETokenizer

__all__ = ["BPETokenizer"]
