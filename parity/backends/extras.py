"""The optional packages that some kinds of model need, and how to get them."""

from importlib.util import find_spec

from parity.errors import NotRunError

_EXTRAS = {"PIL": ("Pillow", "images"), "sentence_transformers": ("sentence-transformers", "pooling")}


def missing_extra(module: str) -> str | None:
    """Returns what to tell a user who lacks this module, or None if no extra brings it."""
    if module not in _EXTRAS:
        return None
    package, extra = _EXTRAS[module]
    return (
        f"this model needs {package}, which is not installed. Run `pip install 'tokenizer-parity[{extra}]'`"
    )


def require_extra(module: str) -> None:
    """Leaves the test that is running as not run, if this interpreter lacks the module."""
    if find_spec(module) is None:
        raise NotRunError(missing_extra(module))
