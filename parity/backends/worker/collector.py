"""Imports and vocabularies make many objects and little garbage. Collecting would take most of a run."""

import gc
from collections.abc import Callable
from functools import partial


def collect_seldom() -> Callable[[], None]:
    """Makes the garbage collector run seldom, and returns a function that undoes this."""
    undo = partial(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(200_000, 50)
    return undo
