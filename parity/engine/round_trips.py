"""What `check` asks of a row beyond its IDs: that those decode and stream alike on every backend."""

from contextlib import suppress

from parity.cases import Answer, Case, Decode, Encode, case_key
from parity.cases.suites import SuiteInputs, tables
from parity.compare.inspected import InspectedModel
from parity.engine.batch import RowBatch
from parity.engine.comparing import Requests
from parity.engine.tally import Ledger
from parity.models import Profile
from parity.records import Layout, TableOptions, build_frames
from parity.records.frames import DoesNotFitError
from parity.records.layout import Group


def of_chat(answer: Answer) -> list[Case]:
    return [Decode(answer.ids, skip) for skip in (False, True)] if answer.ids else []


def of_batch(
    ledger: Ledger, inspected: InspectedModel, table: TableOptions | None, columns: list[str]
) -> Requests:
    def profile() -> Profile:
        assert inspected.use.profile is not None
        return inspected.use.profile

    side, batch = inspected.side, ledger.batch
    texts = batch.texts[: batch.rows]
    kind = inspected.use.kind
    inputs = SuiteInputs(inspected.facts, inspected.pipeline, side.encode, side.answer, profile, kind=kind)
    answers = side.answer(batch.cases[: batch.rows])
    if table is None:
        return {
            row: [case for case in inputs.round_trips([texts[row]]) if case != batch.cases[row]]
            for row, answer in enumerate(answers)
            if answer.ids is not None
        }
    layout = _layout(batch, table, columns)
    with suppress(DoesNotFitError):
        ledger.tally.figures["frames"] = len(build_frames(layout, profile(), side.encode).examples)
    rows = {case_key(case): row for row, each in reversed(list(enumerate(answers))) for case in of_chat(each)}
    requests: dict[int, list[Case]] = {}
    for case in tables.own_suite(layout, inputs).cases:
        # On the `ids` route, all that is encoded is a record, an opening or the table's one prompt.
        is_new = not isinstance(case, Encode) or (table.route != "ids" and case.text not in texts)
        if is_new:  # A frame has several rows, and counts with the batch's first.
            requests.setdefault(rows.get(case_key(case), 0), []).append(case)
    return requests


def _layout(batch: RowBatch, options: TableOptions, columns: list[str]) -> Layout:
    """Lays out a table's batch as if it were the whole table."""
    records, rows = batch.texts[: batch.rows], list(range(batch.rows))
    openings = dict(zip(batch.openings, batch.texts[batch.rows :], strict=True))
    keyed = zip(batch.groups, batch.keys, strict=True)
    groups = [Group(key, list(group), openings.get(group.start)) for group, key in keyed]
    return Layout(batch.files[0], options, columns, records, rows, groups or [Group(None, rows)], batch.place)
