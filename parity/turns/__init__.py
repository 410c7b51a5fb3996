"""Plays conversations with no engine: a prompt, an answer in IDs, the client's message, the next prompt."""
