"""Logged requests. One is correct if its prompt has training's IDs, and its output's IDs spell its text."""

from collections import Counter
from collections.abc import Sequence

from parity.cases.logged import LoggedPrompt, LoggedRequest
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import NotCompared
from parity.data import open_records
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.logged_images import if_comparable
from parity.inputs.requests.reading import logged_request
from parity.inputs.requests.training_form import closest_form, usual_form


def _parts(inspected: InspectedModel, rows: Sequence[LoggedRequest], wanted: range) -> list[RowParts]:
    rows = [if_comparable(row, inspected.side) for row in rows]
    # Asking for all at once is several times faster, and the side remembers its answers.
    expected_answers(inspected.side, [usual_form(each.case) for at in wanted for each in rows[at].prompts])
    return [_parts_of(inspected, rows[at]) for at in wanted]


def _parts_of(inspected: InspectedModel, row: LoggedRequest) -> RowParts:
    prompts = [LoggedPrompt(closest_form(inspected, each), each.ids) for each in row.prompts]
    figures = Counter(
        prompts=sum(each.ids is not None for each in prompts),
        outputs=sum(each.text is not None for each in row.outputs),
    )
    gaps = [NotCompared(row.gap, row.apart)] if row.gap else []
    return RowParts([*prompts, *row.outputs, *gaps], [each.case for each in prompts], figures=figures)


KIND = DataKind(
    "requests",
    LoggedRequest,
    lambda names, options, chunk_bytes: open_records(names, options, logged_request, chunk_bytes),
    _parts,
)
