"""What `check` asks of a row beyond its IDs: that those decode and stream alike on every backend."""

from collections.abc import Collection
from contextlib import suppress

from parity.cases import Answer, Case, Decode, Encode, case_key
from parity.cases.suites import SuiteInputs, tables
from parity.compare.inspected import InspectedModel
from parity.engine.batch import RowBatch
from parity.engine.comparing import Requests
from parity.engine.tally import Tally
from parity.models import Profile
from parity.records import TableOptions, build_frames
from parity.records.frames import DoesNotFitError


def of_chat(answer: Answer) -> list[Case]:
    return [Decode(answer.ids, skip) for skip in (False, True)] if answer.ids else []


def of_batch(
    tally: Tally, inspected: InspectedModel, batch: RowBatch, table: TableOptions | None, columns: list[str]
) -> Requests:
    def profile() -> Profile:
        assert inspected.use.profile is not None
        return inspected.use.profile

    side, texts = inspected.side, batch.texts[: batch.rows]
    inputs = SuiteInputs(inspected.facts, inspected.pipeline, side.encode, side.answer, profile)
    answers = side.answer(batch.cases[: batch.rows])
    if table is None:
        return {
            row: [case for case in inputs.round_trips([texts[row]]) if case != batch.cases[row]]
            for row, answer in enumerate(answers)
            if answer.ids is not None
        }
    layout = batch.layout(table, columns)
    with suppress(DoesNotFitError):
        tally.figures["frames"] = len(build_frames(layout, profile(), side.encode).examples)
    rows = {case_key(case): row for row, each in reversed(list(enumerate(answers))) for case in of_chat(each)}
    requests: dict[int, list[Case]] = {}
    for case in tables.own_suite(layout, inputs).cases:
        # On the `ids` route, all that is encoded is a record, an opening or the table's one prompt.
        is_new = not isinstance(case, Encode) or (table.route != "ids" and case.text not in texts)
        if is_new:  # A frame has several rows, and counts with the batch's first.
            requests.setdefault(rows.get(case_key(case), 0), []).append(case)
    return requests


def still_to_ask(requests: Requests, differed: Collection[int]) -> Requests:
    """A row whose IDs differ would show the same again without its special tokens."""
    return {
        row: [case for case in cases if row not in differed or not isinstance(case, Encode)]
        for row, cases in requests.items()
    }
