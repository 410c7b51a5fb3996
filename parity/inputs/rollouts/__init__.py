"""Rollouts. A turn is correct if its prompt starts with the last prompt and the IDs that were sampled."""

from collections import Counter
from itertools import pairwise

from parity.cases.logged import LoggedTurns
from parity.compare.verdicts import NotCompared
from parity.inputs.kind import DataKind, RowParts
from parity.inputs.rollouts.reading import NO_IDS, RolloutReader, RolloutRow
from parity.sequences import first_difference


def _parts_of(row: RolloutRow) -> RowParts:
    inputs: list[object] = [*row.turns, *([NotCompared(row.gap)] if row.gap else [])]
    if row.sequence is not None:
        ids = row.sequence.ids
        is_one_rollout = min(ids, default=0) >= 0 and not row.sequence.lengths[1:]
        spans = pairwise(row.sequence.trained if is_one_rollout else ())
        inputs += [row.sequence, *(LoggedTurns([], ids[:end], ids[:later]) for (_, end), (_, later) in spans)]
    figures = Counter[str]()
    for each in (each for each in row.turns if each.turn > 1):
        history = each.prompt + each.output
        unkept = len(history) - first_difference(history, each.next_prompt)
        figures.update(turns=1, tokens=len(history), broken_turns=int(unkept > 0), unkept_tokens=unkept)
        inputs += [] if each.prompt and each.output else [NotCompared(NO_IDS)]
    return RowParts(inputs, figures=figures)


KIND = DataKind(
    "rollouts", RolloutRow, RolloutReader, lambda _, rows, wanted: [_parts_of(rows[at]) for at in wanted]
)
