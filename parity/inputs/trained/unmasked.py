"""The rows of a classifier, a reranker or an embedder. Each is one input, whose labels are no mask."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from parity.cases import Chat, Encode
from parity.cases.trained_row import RowSource, TrainedRow
from parity.compare.inspected import InspectedModel
from parity.inputs.kind import RowParts
from parity.models.files import CONFIG
from parity.models.kind import POOLING

JUDGED_WHOLE = "unmasked"
"""Among the names that a row without its text keeps, this says that it was judged as such an input."""
SOURCE_COLUMN = re.compile(
    r"((text|sentence|sent|query|question|passage|document|doc|context|premise|hypothesis|anchor|positive"
    r"|negative|content|review|comment|tweet|sms|message|article|abstract|body|utterance|input|prompt)"
    r"(_?(\d+|[ab])|_(text|pair|body))?)",
    re.IGNORECASE,
)
"""The usual names of a column that is tokenized. Any other, such as `id` or `answer`, may be no input."""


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


def with_other_texts(row: TrainedRow, columns: Mapping[str, Any]) -> TrainedRow:
    texts = {name: value for name, value in columns.items() if isinstance(value, str)}
    if not texts or len(row.lengths) > 1:
        return row
    return replace(row, source=replace(row.source or RowSource(), columns=texts))


def named_texts(source: RowSource | None) -> list[str]:
    """Returns the texts that the row must hold: its `text`, or its `prompt` and `completion`."""
    if source is None or source.prompt is None:
        return [source.text] if source and (source.text or not source.columns) else []
    return [source.prompt, source.text]


def usual_texts(source: RowSource | None) -> list[str]:
    """Returns the texts of the other columns whose names say that they are tokenized."""
    return [text for name, text in source.columns.items() if SOURCE_COLUMN.fullmatch(name)] if source else []


def requests_for(row: TrainedRow) -> list[Chat | Encode]:
    source = row.source
    if source and source.messages is not None:
        return [Chat(source.messages, False, False, source.tools, source.template_kwargs)]
    named = named_texts(source)
    return [Encode(text, True) for text in (["".join(named)] if named else usual_texts(source))]


def parts_of(row: TrainedRow) -> RowParts:
    served = requests_for(row)
    figures = Counter(
        with_source=int(bool(served)),
        without_source=int(not served),
        withheld=int(row.withheld is not None),
        prompts=len(served),
        tokens=len(row.ids),
    )
    return RowParts([row], served, [len(row.ids)], figures)
