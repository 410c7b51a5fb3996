"""A table is searched a column at a time, and a stream row by row. Both must find the same kinds."""

import random

import numpy as np
import pyarrow as pa
import pytest

from parity.callback import variety
from parity.callback.variety import MOST_VALUES, Variety, rare_records
from parity.cases.trained_row import REJECTED

ADDED, SOURCES = frozenset({1, 2}), ["messages", "tools", "chat_template_kwargs"]


def some_row(draw):
    def rarely(*values, usual=None):
        return draw.choice(values) if draw.random() < 0.02 else usual

    system = rarely("Be brief.", "Be kind.")
    answer = {
        "role": "assistant",
        "content": rarely("<think>Hm.</think>Yes.", "<think>\n</think>Yes.", usual="Yes."),
        "reasoning_content": rarely("Hm.", ""),
        "tool_calls": rarely([{"function": {"name": "look_up"}}], []),
    }
    asked = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": "Is it?"}]
    return {
        "input_ids": [7, 8, rarely(2, usual=1), 9],
        "messages": [*asked, answer],
        "tools": rarely([{"name": "a"}], [{"name": "b"}]),
        "chat_template_kwargs": rarely({"enable_thinking": False}, {"enable_thinking": True}),
    }


def found_in(rows, used=None):
    table = pa.Table.from_pylist(rows)
    used = np.arange(len(rows)) if used is None else used
    return rare_records(table, used, SOURCES, [("input_ids",)], ADDED)


@pytest.mark.parametrize("seed", range(3))
def test_both_searches_find_the_same_rows(seed):
    draw, seen = random.Random(seed), Variety(ADDED)
    rows = [some_row(draw) for _ in range(1500)]
    assert sorted(found_in(rows)) == [at for at, row in enumerate(rows) if seen.is_new(row)]


def test_past_the_limits_the_first_values_and_evenly_spaced_blocks_are_kept(monkeypatch):
    row = some_row(random.Random(0))
    rows = [row | {"tools": [{"name": f"tool{at // 50}"}]} for at in range(4000)]
    assert found_in(rows) == list(range(0, 50 * MOST_VALUES, 50))
    monkeypatch.setattr(variety, "MOST_SEARCHED_BYTES", pa.Table.from_pylist(rows).select(SOURCES).nbytes - 1)
    assert {at // 1000 for at in found_in(rows)} == {0, 2}
    assert found_in(rows, np.array([1500])) == []


@pytest.mark.parametrize("trainer", ["DPO", "KTO", "SFT"])
def test_a_call_that_is_learned_is_found_after_a_rejected_one_and_after_many_other_kinds(trainer):
    plain = {"role": "assistant", "content": "Yes.", "tool_calls": None}
    calling = plain | {"tool_calls": [{"function": {"name": "look_up"}}]}
    many = [{"completion": [plain], "chat_template_kwargs": {"day": at}} for at in range(MOST_VALUES)]
    records = {
        "DPO": [{"chosen": [plain], "rejected": [calling]}, {"chosen": [calling], "rejected": [plain]}],
        "KTO": [{"completion": [calling], "label": each} for each in (False, True)],
        "SFT": [*many, many[0] | {"completion": [calling]}],
    }[trainer]
    layout, sources = ("prompt_ids", "completion_ids"), sorted(records[0].keys() - {"label"})
    table = pa.Table.from_pylist([each | dict.fromkeys(layout, (7, 1)) for each in records])
    assert len(records) - 1 in rare_records(table, np.arange(len(records)), sources, [layout], ADDED)
    seen, row = Variety(ADDED), {"input_ids": [7, 1], "completion": [calling]}
    assert seen.is_new(row | {REJECTED: True}) and seen.is_new(row)
