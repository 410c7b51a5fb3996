"""Finds the keys of a request that a server no longer reads. vLLM ignores a key that it does not know."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .adapter import Json
from .http_client import Refusal

_FITS_NO_KEY = [["?"]]


def unread_keys(send: Callable[[Json], object], body: Json, keys: Iterable[str]) -> list[str]:
    """Returns the keys for which a value of the wrong type changes nothing. `a.b` is a key within a key."""
    plain = _refusal(send, body)
    return [key for key in keys if _refusal(send, _spoiled(body, key)) == plain]


def _refusal(send: Callable[[Json], object], body: Json) -> str | None:
    try:
        send(body)
    except Refusal as refusal:
        return str(refusal)
    return None


def _spoiled(body: Json, key: str) -> Json:
    outer, _, inner = key.partition(".")
    return {**body, outer: _spoiled(body[outer], inner) if inner else _FITS_NO_KEY}
