"""Has a backend answer the prompts that were found in a batch of trained or logged rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from parity.backends import FatalCaseError, Recorded, Side
from parity.cases import FROZEN_DATE, Case, case_key
from parity.compare import Mismatch, Pair
from parity.scan.batch import RowBatch
from parity.scan.parallel import ParallelBackend
from parity.scan.tally import Tally


class BatchPrompts(NamedTuple):
    """The prompts of a batch's rows, which every backend must serve as the reference did."""

    cases: list[Case]
    rows: dict[bytes, list[int]]
    """The rows that have each prompt, by `case_key`."""
    reference: Recorded


def batch_prompts(by_row: Iterable[Iterable[Case]], reference: Side) -> BatchPrompts:
    cases, rows_of = list[Case](), dict[bytes, list[int]]()
    for number, of_row in enumerate(by_row):
        for case in filter(reference.can, of_row):
            if (key := case_key(case)) not in rows_of:
                cases.append(case)
            rows_of.setdefault(key, []).append(number)
    return BatchPrompts(
        cases, rows_of, Recorded(reference.info, list(zip(cases, reference.answer(cases), strict=True)))
    )


def compare_prompts(
    tally: Tally,
    batch: RowBatch,
    prompts: BatchPrompts,
    backend: ParallelBackend,
    references: ParallelBackend,
) -> Iterator[tuple[int, Mismatch]]:
    """Yields each row for which the backend serves another prompt, and counts its answers."""
    with backend.worker(batch.progress) as side:
        try:
            compared = Pair(prompts.reference, side).ask_both(list(filter(side.can, prompts.cases)))
            mismatches = compared.mismatches
            if mismatches and side.info.live_clock:
                # A server prints its own date, on which the reference has to be asked again.
                with references.worker(batch.progress) as reference:
                    mismatches = Pair(reference, side).compare([each.case for each in mismatches])
                    reference.forget()
        except FatalCaseError as fatal:
            if rows := fatal.side is side and prompts.rows.get(case_key(fatal.case)):
                yield rows[0], Mismatch(fatal.case, prompts.reference.ask(fatal.case), fatal.answer)
            raise
        finally:
            side.forget()
    tally.answered[side.name], tally.refused[side.name] = len(compared.answered), compared.refused
    undated = (
        {case_key(case.on_date(FROZEN_DATE) or case): case for case in prompts.cases} if mismatches else {}
    )
    for each in mismatches:
        asked = undated[case_key(each.case.on_date(FROZEN_DATE) or each.case)]
        for row in prompts.rows[case_key(asked)]:
            yield row, replace(each, case=asked)
