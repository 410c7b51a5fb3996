"""The hook that vLLM calls in each of its processes."""


def register() -> None:
    """Does nothing until the core can be swapped in."""
