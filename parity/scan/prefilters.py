"""Sorts out the rows that a rule may concern. The rule itself then judges one row of each kind."""

from parity.cases import case_key
from parity.cases.completion import Completion
from parity.rules import ROW_RULES
from parity.rules.row_filters import (
    WITH_BROKEN_BOUNDARY,
    WITH_SPECIAL_TEXT,
    VocabularyFacts,
    special_texts_in,
)
from parity.scan.batch import RowBatch
from parity.scan.tally import SampleRow, Tally, single
from parity.scan.tokens import Tokens

EACH_SPECIAL_TEXT, OPENINGS, REFUSED = "each-special-text", "openings", "refused"
REFUSALS = "refusals"
"""The refused rows again, digested by the refusals' words, as the first release's IDs were."""
_FILTERS = list(dict.fromkeys(rule.rows for rule in ROW_RULES if rule.rows))


def sort_rows(tally: Tally, batch: RowBatch, tokens: Tokens, facts: VocabularyFacts) -> None:
    for row_filter in _FILTERS:
        if batch.operation not in row_filter.operations or not row_filter.may_match(facts, batch.content):
            continue
        for row, case in enumerate(batch.cases[: batch.rows]):
            if row_filter.needs_answer and row in tokens.errors:
                continue
            if (kind := row_filter.kind_of(facts, case)) is None:
                continue
            if row_filter.needs_answer:
                kind += tokens.cut_short.get(row, "")
            tally.audit(row_filter.name).add(kind, single(row, batch.place(row), SampleRow(case)))
            if row_filter is WITH_SPECIAL_TEXT:  # The report counts the rows of each token too.
                for text in special_texts_in(facts, case):
                    tally.audit(EACH_SPECIAL_TEXT).add(text, single(row, batch.place(row), SampleRow()))


def find_merged_openings(tally: Tally, batch: RowBatch, tokens: Tokens) -> None:
    """Counts the groups whose first generation prompt is not the start of their first record."""
    for index, row in enumerate(batch.openings, batch.rows):
        if not tokens.raw(row).startswith(tokens.raw(index)):
            sample = SampleRow(batch.cases[index], records=[batch.texts[row]])
            tally.audit(OPENINGS).add("merged", single(row, batch.place(row), sample))


def find_broken_boundaries(tally: Tally, batch: RowBatch, tokens: Tokens) -> None:
    """Counts the rows that do not start with the IDs of their prompt."""
    for index, row in enumerate(batch.openings, batch.rows):
        if row not in tokens.errors and not tokens.raw(row).startswith(tokens.raw(index)):
            sample = SampleRow(Completion.between(batch.cases[index], batch.cases[row]))
            tally.audit(WITH_BROKEN_BOUNDARY.name).add("broken", single(row, batch.place(row), sample))


def find_refusals(tally: Tally, batch: RowBatch, tokens: Tokens) -> None:
    for row in (index for index in tokens.errors if index < batch.rows):
        sample = SampleRow(answers=[tokens.answer(row)])
        tally.audit(REFUSED).add("refused", single(row, batch.place(row), sample, case_key(batch.cases[row])))
        tally.audit(REFUSALS).add("refused", single(row, batch.place(row), sample))
