"""Records that hold a prompt and its answers apart."""

import pytest

from parity.errors import InputError
from tests.trained.rows import CHAT, rendered, seen


@pytest.fixture
def sample(tiny):
    """A row of GRPO, whose sample holds a special token and is not the text beside it."""
    prompt = rendered(tiny, CHAT[:3], add_generation_prompt=True)
    return {"prompt_ids": prompt, "completion_ids": [300, 3, 301, 1], "prompt": CHAT[:3], "completion": "?"}


def test_any_sample_is_right_after_the_served_prompt(judged, sample):
    count = len(sample["prompt_ids"])
    padded = {
        "prompt_ids": [[2, *sample["prompt_ids"]]],
        "prompt_mask": [[0] + [1] * count],
        "completion_ids": [[300, 1, 2]],
        "completion_mask": [[1, 1, 0]],
    }
    report = judged([sample, padded])
    assert seen(report) == ("pass", []) and report.models[0].trained[0].with_source == 1


def test_a_sample_after_another_prompt_is_an_error(judged, sample):
    other = sample | {"prompt": [{"role": "system", "content": "Be brief."}, *CHAT[:3]]}
    assert seen(judged([other])) == ("fail", [("error", "template-source")])


def test_only_a_rejected_answer_may_be_cut_off(judged, sample, tiny):
    answer = tiny.encode(CHAT[3]["content"], add_special_tokens=False)
    row = sample | {"completion": CHAT[3:], "completion_ids": answer[:-2]}
    assert seen(judged([row | {"label": False}])) == ("pass", [("warning", "loss-mask")])
    assert seen(judged([row | {"label": True}])) == ("fail", [("error", "loss-mask")])
    assert seen(judged([row | {"label": True, "completion_ids": [*answer, 1]}])) == ("pass", [])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"prompt": CHAT[:1]}, "`prompt_ids` with `completion_ids`"),
        ({"prompt_ids": [0], "chosen_ids": 5}, "`chosen_ids` is not a list"),
        ({"prompt_ids": [0], "completion_ids": [1], "completion_mask": [1, 1]}, "one value for each"),
    ],
)
def test_a_record_that_cannot_be_used_is_named(judged, row, words):
    with pytest.raises(InputError, match=words):
        judged([row])
