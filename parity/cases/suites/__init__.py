"""The built-in suites, by name, in the order in which they run and are shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from parity.cases.operations.api_chat import other_apis
from parity.cases.suites import (
    apis,
    boundaries,
    chat,
    edge,
    fuzz,
    images,
    pooling,
    streaming,
    tables,
    vocabulary,
)
from parity.cases.suites.suite import Coverage, Suite, SuiteInputs
from parity.models.kind import EVERY_KIND, GENERATING, POOLING, ModelKind
from parity.records import MODES


@dataclass(frozen=True)
class BuiltInSuite:
    build: Callable[[SuiteInputs], Suite]
    audits_reference: bool = False
    """The reference is tested too, against the record contract or its own saved copy."""
    on_saved_copy: bool = False
    """Backends answer from a copy of the model that the reference saved."""
    varies: bool = False
    """Its probes depend on the seed or on the depth."""
    kinds: frozenset[ModelKind] = EVERY_KIND
    """The kinds of model that it concerns. For any other it is not planned, and the gate does not ask."""


TURNS = "turns"
"""The suite that simulates conversations. Each step depends on the last answer, so it has no fixed cases."""
POOLING_SUITE = "pooling"
"""Its cases are compared with the library that trains such a model, in the reference's place."""

BUILT_IN: dict[str, BuiltInSuite] = {
    **{
        mode: BuiltInSuite(
            partial(tables.sample_suite, mode), audits_reference=True, varies=True, kinds=GENERATING
        )
        for mode in MODES
    },
    "chat": BuiltInSuite(chat.suite, kinds=GENERATING),
    TURNS: BuiltInSuite(lambda inputs: Suite([]), audits_reference=True, kinds=GENERATING),
    apis.APIS: BuiltInSuite(apis.suite, kinds=GENERATING),
    "edge": BuiltInSuite(edge.suite),
    "streaming": BuiltInSuite(streaming.suite, kinds=GENERATING),
    "images": BuiltInSuite(images.suite, varies=True, kinds=frozenset({"vision"})),
    "added-tokens": BuiltInSuite(boundaries.added_token_suite),
    "vocabulary": BuiltInSuite(vocabulary.suite),
    "unicode": BuiltInSuite(boundaries.unicode_suite, varies=True),
    "long": BuiltInSuite(boundaries.long_suite, varies=True),
    "fuzz": BuiltInSuite(fuzz.suite, varies=True),
    "reload": BuiltInSuite(edge.reload_suite, audits_reference=True, on_saved_copy=True),
    POOLING_SUITE: BuiltInSuite(pooling.suite, kinds=POOLING),
}
INVARIANTS, BASELINE = "invariants", "baseline"
"""The names of two more rows of a report, which have no fixed cases."""
RECORDED = "snapshot:"
"""The start of the name of the trained rows that a snapshot holds."""


def suites_for(kind: ModelKind, client_apis: Sequence[str] = ()) -> list[str]:
    """Returns the suites that are run and demanded for such a model, where clients use these APIs."""
    of_kind = [name for name, suite in BUILT_IN.items() if kind in suite.kinds]
    return [name for name in of_kind if name != apis.APIS or other_apis(client_apis)]


def needs_saved_copy(suite: str) -> bool:
    return suite in BUILT_IN and BUILT_IN[suite].on_saved_copy


__all__ = [
    "BASELINE",
    "BUILT_IN",
    "INVARIANTS",
    "POOLING_SUITE",
    "TURNS",
    "Coverage",
    "Suite",
    "SuiteInputs",
    "needs_saved_copy",
    "suites_for",
]
