"""The proof that a swap took: how many calls the core has answered for swapped tokenizers in this process."""

calls = {"encode": 0, "decode": 0, "stream": 0}
