"""Tells from a count alone that a server cut a prompt down to its context, as Ollama does."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from parity.cases import Chat
from parity.cases.logged import Request

FIX = "Give the server a longer context, which in Ollama is `num_ctx`, or shorten the prompts."
_SMALLEST_CONTEXT, _MARGIN, _MOST_TRIES = 256, 4, 64


def looks_cut(prompt: Request, served: int, count: Callable[[Any], int | None]) -> bool:
    """The count is the size of a usual context, or that of the chat without its oldest turns."""
    whole = count(prompt) or 0
    if served >= whole:
        return False
    # A server may keep a few places for the answer, or a few tokens of the start.
    near = range(max(served - _MARGIN, _SMALLEST_CONTEXT), served + _MARGIN + 1)
    if any(each.bit_count() == 1 or each % 1024 == 0 or each % 1000 == 0 for each in near):
        return True
    if not isinstance(prompt, Chat):
        return False
    for start in range(len(prompt.messages) - 1, 0, -1)[:_MOST_TRIES]:
        kept = [
            each for at, each in enumerate(prompt.messages) if at >= start or each.get("role") == "system"
        ]
        if (tokens := count(replace(prompt, messages=kept)) or 0) >= served:
            return tokens == served and whole > _SMALLEST_CONTEXT
    return False
