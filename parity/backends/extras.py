"""The optional packages that some kinds of model need, and how to get them."""

_EXTRAS = {"PIL": ("Pillow", ">=10"), "sentence_transformers": ("sentence-transformers", ">=6")}


def package_of(module: str) -> str:
    """Returns the name by which a module is installed."""
    return _EXTRAS[module][0] if module in _EXTRAS else module


def missing_extra(module: str) -> str | None:
    """Returns what to tell a user who lacks this module, or None if no extra brings it.

    It names the package and not our extra, since our name on an index may be someone else's.
    """
    if module not in _EXTRAS:
        return None
    package, releases = _EXTRAS[module]
    return f"this model needs {package}, which is not installed. Run `pip install '{package}{releases}'`"
