"""Whether users' text is withheld, and the one way for it to get into a message.

Users' text is whatever their data holds, the IDs that spell it, and whatever a library or a server says
about it. The choice belongs to one command or call, so give a thread its work through `carried`.
"""

import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

WITHHELD = "(redacted)"
CI_VARIABLES = (
    "CI", "CONTINUOUS_INTEGRATION", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI", "TRAVIS",
    "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID", "BITBUCKET_BUILD_NUMBER", "DRONE",
    "bamboo_buildKey",
)  # fmt: skip
_choice: ContextVar[bool | None] = ContextVar("parity_redacting", default=None)
P = ParamSpec("P")
T = TypeVar("T")


def in_ci() -> bool:
    values = (os.environ.get(name, "").strip().lower() for name in CI_VARIABLES)
    return any(value not in ("", "0", "false", "no", "off") for value in values)


def is_redacting() -> bool:
    """Where nobody has chosen, text is withheld in CI."""
    choice = _choice.get()
    return in_ci() if choice is None else choice


def set_redacting(is_on: bool | None) -> None:
    """Chooses for the rest of this thread, as a process that does one job may."""
    _choice.set(is_on)
    if is_on and getattr(warnings.showwarning, "func", None) is not _show_warning:
        warnings.showwarning = partial(_show_warning, warnings.showwarning)


def _show_warning(show: Callable[..., None], message: Warning | str, *rest: Any, **named: Any) -> None:
    """A library's warning may quote a cell. The warnings of other threads pass unchanged."""
    show(WITHHELD if _choice.get() else message, *rest, **named)


@contextmanager
def redacting(redact: bool = False, show_text: bool = False) -> Iterator[None]:
    """Applies `--redact` and `--show-text` to a block. Given both, it withholds."""
    before = _choice.get()
    set_redacting(redact or (not show_text and is_redacting()))
    try:
        yield
    finally:
        _choice.set(before)


def carried(work: Callable[P, T]) -> Callable[P, T]:
    """Returns a function that works under the caller's choice in whichever thread it is called."""
    context = copy_context()
    return lambda *arguments, **named: context.copy().run(work, *arguments, **named)


def private(text: object, instead: str = WITHHELD) -> str:
    """Returns users' text as a message may show it. Where it is withheld, the message gets `instead`."""
    return instead if is_redacting() else str(text)


def traceback_of(error: BaseException) -> str:
    """Returns the traceback of a fault of ours. Any exception's message may quote users' text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    without_message = f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {WITHHELD}\n"
    return private("".join(traceback.format_exception(error)), without_message)
