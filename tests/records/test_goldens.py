"""Every line of the goldens: what Safe-Synthesizer makes of these tables."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parity
from parity.records import build_frames, generation_prompts
from parity.run import TableFile, Target
from parity.run.session import Session

GOLDENS = Path(__file__).with_name("goldens")
FRAMES = [json.loads(line) for line in (GOLDENS / "frames.jsonl").read_text().split("\n") if line]
SERIALIZED = [json.loads(line) for line in (GOLDENS / "serialization.jsonl").read_text().split("\n") if line]


@pytest.mark.parametrize("golden", FRAMES, ids=lambda golden: golden["id"])
def test_frames(golden, pool, model_folder):
    settings = golden["settings"]
    table = TableFile(
        file=str(GOLDENS / golden["table"]),
        group_by=settings["group_by"],
        order_by=settings["order_by"],
        timestamp=settings["timestamp_column"],
        max_sequences=settings["max_sequences_per_example"],
    )
    session = Session(
        Target(model=str(model_folder(golden["model"])), context=settings["context"], tables=[table]), pool
    )
    layout, profile = session.suites.layout(*session.target.own_suites), session.sides.profile()
    frames = build_frames(layout, profile, session.sides.reference().encode)

    assert (layout.columns, frames.prompt_text, frames.prompt_ids) == (
        golden["columns"],
        golden["prompt_text"],
        golden["prompt_ids"],
    )
    assert [
        {"text": text, "ids": ids} for text, ids in zip(layout.records, frames.record_ids, strict=True)
    ] == golden["records"]
    assert [{"sequences": each.sequences, "input_ids": each.input_ids} for each in frames.examples] == golden[
        "examples"
    ]
    for example in frames.examples:
        length = len(frames.prompt_ids)
        assert example.labels == [-100] * length + example.input_ids[length:]
        assert example.attention_mask == [1] * len(example.input_ids)
    for route in {each["route"] for each in golden["generation"]}:
        prompts = generation_prompts(layout, profile, frames, route, session.sides.reference().encode)
        assert [each.ids for each in prompts] == [
            each["ids"] for each in golden["generation"] if each["route"] == route
        ]
        assert all((each.breaks_rule is None) == (route == "ids") for each in prompts)


@pytest.mark.parametrize("golden", SERIALIZED, ids=lambda golden: golden["column"])
def test_serialization(golden):
    column = eval(golden["column"], {"Decimal": Decimal, "dt": datetime, "pd": pd, "np": np})
    expected = golden["pandas_2_3_3" if pd.__version__ < "3" else "pandas_3_1_2"]
    if expected.startswith("ERROR"):
        with pytest.raises((parity.ParityError, UnicodeError)):
            parity.records_to_jsonl(pd.DataFrame({"v": column}))
    else:
        assert parity.records_to_jsonl(pd.DataFrame({"v": column})) == expected
