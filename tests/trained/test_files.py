"""Files that passed or were refused wrongly once, on SmolLM2."""

from pathlib import Path

import pytest

from tests.findings import errors
from tests.trained.rows import seen

INPUTS = Path(__file__).with_name("inputs")
PASS = ("pass", [])


@pytest.mark.parametrize(
    ("name", "cause", "rows"),
    [
        ("alpaca-ids-only", "template-source", 4),
        ("alpaca-with-text", "template-source", 4),
        ("user-turn-trained", "loss-mask", 4),
        ("only-eos-trained", "loss-mask", 4),
        ("first-token-masked", "loss-mask", 4),
        ("cut-then-eos", "loss-mask", 4),
        ("cut-plus-one-fragment", "loss-mask", 4),
        ("mask-of-another-length", "loss-mask", 2),
    ],
)
def test_a_wrong_file_fails(judged, model_folder, name, cause, rows):
    report = judged(INPUTS / f"{name}.jsonl", model_folder("smollm2"))
    assert report.verdict == "fail" and (cause, rows) in [(each.cause, each.cases) for each in errors(report)]


@pytest.mark.parametrize(
    ("name", "served_as"),
    [
        ("sound.jsonl", None),
        ("sound-from-to-csv.csv", None),
        ("alpaca-ids-only.jsonl", "completions"),
        ("alpaca-with-text.jsonl", "completions"),
    ],
)
def test_a_correct_file_passes(judged, model_folder, name, served_as):
    assert seen(judged(INPUTS / name, model_folder("smollm2"), served_as=served_as)) == PASS
