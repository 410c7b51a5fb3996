"""The built-in suites, by name, in the order in which they run and are shown."""

from collections.abc import Callable
from functools import partial

from parity.cases.suites import boundaries, chat, edge, fuzz, streaming, tables, vocabulary
from parity.cases.suites.suite import Coverage, Material, Suite
from parity.records import MODES

BUILT_IN: dict[str, Callable[[Material], Suite]] = {
    **{mode: partial(tables.sample_suite, mode) for mode in MODES},
    "chat": chat.suite,
    "edge": edge.suite,
    "streaming": streaming.suite,
    "added-tokens": boundaries.added_token_suite,
    "vocabulary": vocabulary.suite,
    "unicode": boundaries.unicode_suite,
    "long": boundaries.long_suite,
    "fuzz": fuzz.suite,
    "reload": edge.reload_suite,
}

__all__ = ["BUILT_IN", "Coverage", "Material", "Suite"]
