"""Counts the calls that the core has answered for swapped tokenizers, which proves that a swap worked."""

calls = {"encode": 0, "decode": 0, "stream": 0}
