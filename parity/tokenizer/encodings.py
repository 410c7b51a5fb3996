"""Lets the `tokenizers` calls that insist on a real `Encoding` take a swapped tokenizer's encodings too."""

import functools
from collections.abc import Callable
from typing import Any

from parity import _native

_installed = False


def _real(argument: Any) -> Any:
    # Not isinstance(), since the core's encodings report the real class.
    return argument.materialize() if type(argument) is _native.Encoding else argument


def _accepting_ours(method: Callable[..., Any]) -> Callable[..., Any]:
    def convert(argument: Any) -> Any:
        return list(map(_real, argument)) if isinstance(argument, list | tuple) else _real(argument)

    @functools.wraps(method)
    def wrapper(*args: Any, **options: Any) -> Any:
        return method(*map(convert, args), **{name: convert(value) for name, value in options.items()})

    return wrapper


def install() -> None:
    """Wraps the three calls, once. They still do the work, and real encodings reach them unchanged."""
    global _installed
    from tokenizers import Encoding, Tokenizer
    from tokenizers.processors import PostProcessor

    if _installed:
        return
    Encoding.merge = staticmethod(_accepting_ours(Encoding.merge))
    PostProcessor.process = _accepting_ours(PostProcessor.process)
    Tokenizer.post_process = _accepting_ours(Tokenizer.post_process)
    _installed = True
