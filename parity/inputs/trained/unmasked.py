"""The rows of a classifier, a reranker or an embedder. Each is one input, whose labels are no mask."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from parity.cases import Chat, Encode
from parity.cases.trained_row import TrainedRow
from parity.compare.inspected import InspectedModel
from parity.inputs.kind import RowParts
from parity.models.files import CONFIG
from parity.models.kind import POOLING

JUDGED_WHOLE = "unmasked"
"""Among the names that a row without its text keeps, this says that it was judged as such an input."""


def class_column(record: Mapping[str, Any], labels: Any) -> str | None:
    """Returns the column that holds a class or a score. `labels` is the value of that column, parsed."""
    if labels is None:
        return "label" if record.get("label") is not None else None
    is_soft = isinstance(labels, list) and any(isinstance(each, float) and each % 1 for each in labels)
    return "labels" if is_soft or isinstance(labels, int | float) else None


def is_unmasked(inspected: InspectedModel, row: TrainedRow) -> bool:
    """A language model's rows may keep their data set's `label`, so that counts only with no config."""
    is_alone = CONFIG not in inspected.model.configured.files and not inspected.facts.chat_templates
    return (
        inspected.use.kind in POOLING
        or row.class_column == "labels"
        or (row.class_column == "label" and is_alone and row.trained == [(0, len(row.ids))])
        or JUDGED_WHOLE in (row.withheld or ())
    )


def parts_of(row: TrainedRow) -> RowParts:
    source = row.source
    served: list[Chat | Encode] = []
    if source and source.messages is not None:
        served = [Chat(source.messages, False, False, source.tools, source.template_kwargs)]
    elif source and not source.prompt:
        served = [Encode(source.text, True)]
    figures = Counter(
        with_source=int(source is not None),
        without_source=int(source is None),
        withheld=int(row.withheld is not None),
        prompts=len(served),
        tokens=len(row.ids),
    )
    return RowParts([row], served, [len(row.ids)], figures)
