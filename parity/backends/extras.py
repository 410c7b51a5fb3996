"""The optional packages that some kinds of model need, and how to get them."""

from contextlib import suppress
from importlib import metadata

_EXTRAS = {"PIL": "pillow", "sentence_transformers": "sentence-transformers"}


def package_of(module: str) -> str:
    """Returns the name by which a module is installed."""
    return _EXTRAS.get(module, module)


def install_command(package: str) -> str:
    """Returns the command that installs a release which pyproject.toml allows.

    It names the package and not our extra, since our name on an index may be someone else's.
    """
    from packaging.requirements import Requirement  # Slow to import.

    with suppress(metadata.PackageNotFoundError):
        for each in map(Requirement, metadata.requires("tokenizer-parity") or ()):
            if each.name == package:
                each.marker = None
                return f"pip install '{each}'"
    return f"pip install {package}"


def missing_extra(module: str) -> str | None:
    """Returns what to tell a user who lacks this module, or None if no extra brings it."""
    if module not in _EXTRAS:
        return None
    package = _EXTRAS[module]
    return f"this model needs {package}, which is not installed. Run `{install_command(package)}`"
