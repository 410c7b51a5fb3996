"""The optional packages that some kinds of model need, and how to get them."""

_EXTRAS = {"PIL": ("Pillow", "images"), "sentence_transformers": ("sentence-transformers", "pooling")}


def package_of(module: str) -> str:
    """Returns the name by which a module is installed."""
    return _EXTRAS[module][0] if module in _EXTRAS else module


def missing_extra(module: str) -> str | None:
    """Returns what to tell a user who lacks this module, or None if no extra brings it."""
    if module not in _EXTRAS:
        return None
    package, extra = _EXTRAS[module]
    return (
        f"this model needs {package}, which is not installed. Run `pip install 'tokenizer-parity[{extra}]'`"
    )
