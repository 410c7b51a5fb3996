"""Rollouts. A turn is correct if its prompt starts with the last prompt and the IDs that were sampled."""

from collections import Counter
from itertools import pairwise

from parity.cases.logged import LoggedTurns
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.rollouts.masks import as_turns
from parity.inputs.rollouts.reading import NO_IDS, NO_SAMPLE, RolloutReader, RolloutRow
from parity.inputs.trained.causes import NOT_COMPARED
from parity.inputs.trained.conventions import conventions_of
from parity.sequences import first_difference

_ALL_MASKED = NotCompared(NOT_COMPARED["all-masked"])


def _holds_an_answer(inspected: InspectedModel, prompt: list[int]) -> bool:
    chat = conventions_of(inspected).read_chat(prompt)
    return chat is None or any(each["role"] == "assistant" for each in chat.messages[:-1])


def _parts_of(inspected: InspectedModel, row: RolloutRow) -> RowParts:
    if row.may_stand_alone and not _holds_an_answer(inspected, row.turns[0].next_prompt):
        # Some trainers give a whole batch one ID.
        row = RolloutRow(sequence=row.masked[0].sequence, said=row.said)
    if row.sequence and not row.turns and (turns := as_turns(row.sequence, conventions_of(inspected))):
        row = RolloutRow(turns, said=row.said)
    gaps = [NotCompared(row.gap, apart=row.gap == NO_SAMPLE)] if row.gap else []
    inputs: list[object] = [*row.turns, *gaps]
    sequences = [row.sequence] if row.sequence else [each.sequence for each in row.masked]
    if sequences and not any(each.trained for each in sequences):
        inputs.append(_ALL_MASKED)
    elif row.sequence is not None:
        ids = row.sequence.ids
        spans = pairwise(row.sequence.trained if row.sequence.is_one_document else ())
        inputs += [row.sequence, *(LoggedTurns([], ids[:end], ids[:later]) for (_, end), (_, later) in spans)]
    inputs += [each.sequence for each in row.masked if not each.is_plain(conventions_of(inspected))]
    inputs += [each.to_compare(conventions_of(inspected)) for each in row.said]
    figures = Counter[str]()
    for each in (each for each in row.turns if each.turn > 1):
        history = each.prompt + each.output
        unkept = len(history) - first_difference(history, each.next_prompt)
        figures.update(turns=1, tokens=len(history), broken_turns=int(unkept > 0), unkept_tokens=unkept)
        inputs += [] if each.prompt and each.output else [NotCompared(NO_IDS)]
    return RowParts(inputs, figures=figures)


KIND = DataKind(
    "rollouts",
    RolloutRow,
    RolloutReader,
    lambda model, rows, wanted: [_parts_of(model, rows[at]) for at in wanted],
)
