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

INVARIANTS, BASELINE = "invariants", "baseline"
"""Two more rows of a report, which have no fixed cases."""


def reads_saved_copies(kind: str) -> bool:
    """Whether `reload` applies. The others read files that transformers does not save, or none."""
    return kind not in ("server", "vllm-rs", "vllm-mistral", "vllm-engine", "sentencepiece")


__all__ = ["BASELINE", "BUILT_IN", "INVARIANTS", "Coverage", "Material", "Suite", "reads_saved_copies"]
