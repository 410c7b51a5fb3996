"""Simulates conversations with no engine: a prompt, an answer, the client's message, the next prompt."""
