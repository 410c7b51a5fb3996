"""Logged requests. One is correct if its prompt has training's IDs, and its output's IDs spell its text."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from parity.cases.logged import LoggedRequest
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import NotCompared
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.logged_images import if_comparable
from parity.inputs.requests.api_logs import POOLED
from parity.inputs.requests.batches import RequestReader
from parity.inputs.requests.training_form import closest_form, fits, hidden_form, usual_form
from parity.models.kind import POOLING

_HIDDEN = NotCompared(
    "a prompt fits a template argument, and LiteLLM does not log whether the client sent one"
)


def _parts(inspected: InspectedModel, rows: Sequence[LoggedRequest], wanted: range) -> list[RowParts]:
    rows = [if_comparable(row, inspected.side) for row in rows]
    # Asking for all at once is several times faster, and the side remembers its answers.
    expected_answers(inspected.side, [usual_form(each.case) for at in wanted for each in rows[at].prompts])
    return [_parts_of(inspected, rows[at]) for at in wanted]


def _parts_of(inspected: InspectedModel, row: LoggedRequest) -> RowParts:
    prompts = [replace(each, case=closest_form(inspected, each)) for each in row.prompts]
    hidden = [hidden_form(inspected, each) for each in prompts]
    prompts = [replace(each, case=form or each.case) for each, form in zip(prompts, hidden, strict=True)]
    counted = [each for each in prompts if each.count is not None]
    figures = Counter(
        prompts=sum(each.ids is not None for each in prompts),
        counted=len(counted),
        equal_counts=sum(fits(expected_answers(inspected.side, [each.case])[0], each) for each in counted),
        outputs=sum(each.text is not None for each in row.outputs),
    )
    is_its_task = row.gap == POOLED.gap and inspected.use.kind in POOLING
    gaps = [NotCompared(row.gap, row.apart and not is_its_task)] if row.gap else []
    gaps += [_HIDDEN] if any(hidden) else []
    return RowParts([*prompts, *row.outputs, *gaps], [each.case for each in prompts], figures=figures)


KIND = DataKind("requests", LoggedRequest, RequestReader, _parts)
