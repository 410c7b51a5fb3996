"""Finds the column, key or backend that a user means."""

import difflib
from collections.abc import Iterable


def match_name(wanted: str, names: list[str]) -> tuple[str | None, str | None]:
    """Returns the one name that fits, whatever its case and padding, or else None and a name to suggest."""
    if wanted in names:
        return wanted, None
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) == 1:
        return alike[0], None
    return None, next(iter(alike or difflib.get_close_matches(wanted, names, n=1)), None)


def did_you_mean(given: str, known: Iterable[str]) -> str:
    return "".join(
        f" Did you mean `{close}`?" for close in difflib.get_close_matches(given.lower(), list(known), n=1)
    )
