"""Chat templates under a frozen clock. The template itself is left as it is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import cache
from typing import Any

from .adapter import Unavailable


@cache
def _stopped_at_noon(date: str) -> type[datetime]:
    noon = datetime.fromisoformat(f"{date}T12:00:00")

    class Frozen(datetime):
        @classmethod
        def now(cls, tz: Any = None) -> Any:
            return noon

    return Frozen


class WatchedClock(datetime):
    """Tells the real time, for a question that names no date. An answer that has read it is not cached."""

    was_read = False

    @classmethod
    def now(cls, tz: Any = None) -> Any:
        cls.was_read = True
        return datetime.now(tz)


@cache
def has_early_templates() -> bool:
    """Before 4.45, transformers gives a template no clock, and cannot continue a message."""
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) < (4, 45)


def frozen_clock(date: str) -> AbstractContextManager[None]:
    return template_clock(_stopped_at_noon(date))


@contextmanager
def template_clock(clock: type[datetime]) -> Iterator[None]:
    if has_early_templates():
        yield
        return
    from transformers.utils import chat_template_utils

    if not hasattr(chat_template_utils, "datetime"):
        raise Unavailable("this transformers reads the clock in a new place, so it cannot be frozen")
    before, chat_template_utils.datetime = chat_template_utils.datetime, clock
    try:
        yield
    finally:
        chat_template_utils.datetime = before


@contextmanager
def rendering_once() -> Iterator[None]:
    """A chat's text and its IDs take a call each. The second gets the first's text, if it asks the same."""
    from transformers import tokenization_utils_base as base

    render, last = getattr(base, "render_jinja_template", None), list[Any]()
    if render is None:
        yield
        return

    def remembered(*arguments: Any, **options: Any) -> Any:
        if last[:2] != [arguments, options]:
            last[:] = arguments, options, render(*arguments, **options)
        return last[2]

    setattr(base, "render_jinja_template", remembered)  # noqa: B010 (transformers does not export it)
    try:
        yield
    finally:
        setattr(base, "render_jinja_template", render)  # noqa: B010
