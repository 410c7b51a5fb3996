"""What a rule is: something that must hold, and a function that tells whether an input keeps it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from parity.cases import Case, Chat
from parity.cases.completion import Completion
from parity.cases.table_probe import TableProbe
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Verdict, Violation
from parity.models.kind import EVERY_KIND, ModelKind
from parity.severity import Seen

Probe = Case | TableProbe | Completion


def no_probes(inspected: InspectedModel) -> Iterable[Probe | None]:
    return ()


def only_metadata(inspected: InspectedModel) -> Iterable[Probe | None]:
    return [None]


def if_templated(*chats: Chat) -> Callable[[InspectedModel], Iterable[Chat]]:
    return lambda inspected: chats if inspected.facts.chat_templates else ()


@dataclass(frozen=True)
class Rule:
    name: str
    cause: Cause
    stage: str
    fix: str
    judge: Callable[[InspectedModel, Any], Iterable[Verdict]] = lambda inspected, probe: ()
    """Judges one input. It must also take the `case` of each violation that it gives.

    A rule has none if one model cannot show that it is broken, as with a comparison of two backends.
    """
    probes: Callable[[InspectedModel], Iterable[Probe | None]] = no_probes
    """Our own inputs, on which the `invariants` suite tries it."""
    takes: tuple[type, ...] = ()
    """The types of the user's inputs that it judges."""
    may_concern: Callable[[InspectedModel, bytes], bool] = lambda inspected, rows: True
    """Given a batch of rows as JSON, returns False if none of them can break it. This is only for speed."""
    asks: Callable[[InspectedModel, Any], Iterable[Case]] = lambda inspected, probe: ()
    """What `judge` is sure to ask about an input. It is quicker to ask that for a batch at once."""
    seen: Seen = Seen.BROKEN_INVARIANT
    """What kind of thing a violation is, from which its severity follows."""
    concerns_other_readers: bool = False
    """Breaking it matters only to a reader that this run did not choose."""
    kinds: frozenset[ModelKind] = EVERY_KIND
    """The kinds of model that it concerns."""

    def violations(self, inspected: InspectedModel, probe: object) -> list[Violation]:
        return [each for each in self.judge(inspected, probe) if isinstance(each, Violation)]
