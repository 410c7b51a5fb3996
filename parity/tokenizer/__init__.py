"""The Rust tokenizer, and the ways to put it under transformers and vLLM."""
