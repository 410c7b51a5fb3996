"""What the engine needs to know of a kind of data."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from parity.cases import Case
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.data import Reader, ReadOptions
from parity.data.readers import Names


@dataclass
class RowParts:
    """One row, taken apart for the rules and the backends."""

    inputs: Sequence[object]
    """Each is judged by the rules that take its type. A `NotCompared` stands for one that none can."""
    served: Sequence[Case] = ()
    """The requests behind the row, which every backend must answer as the reference does."""
    lengths: Sequence[int] = ()
    """The number of tokens in each of its documents."""
    figures: Counter[str] = field(default_factory=Counter)
    """What it adds to the numbers in its file's summary, by their names in the report."""


@dataclass(frozen=True)
class DataKind:
    name: str
    row_type: Any
    """The type of a row, which msgspec can write as JSON and read again."""
    open: Callable[[Names, ReadOptions, int], Reader[list[Any]]]
    """Opens the files, to be read in chunks of about that many bytes."""
    parts: Callable[[InspectedModel, Sequence[Any], range], list[RowParts]]
    """Takes apart the rows in the range. The others are their neighbours, as far as `reach` asks for them."""
    reach: int = 0
    """How many rows before and after a row may be needed to judge it."""
    with_file_in_view: Callable[[Violation, Mapping[str, int]], Violation] = lambda violation, _: violation
    """Names a violation's cause better, given the figures of the whole file. It cannot excuse it."""
    holds_ids: bool = True
    """Its rows have IDs of their own, so a row counts as compared only if a rule says that it agrees."""
