"""Records that hold a prompt and its answers apart."""

import pytest

from parity.errors import InputError
from tests.trained.rows import CHAT, rendered, seen, write_rows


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


@pytest.fixture
def of_kto(check, tiny_model, tmp_path):
    def run(rows, max_length=0, **more):
        file = str(write_rows(tmp_path / "rows.jsonl", rows))
        trained = [{"file": file, "max_length": max_length, **more}]
        return seen(check(tiny_model, suites=[], backends=[], trained=trained))

    return run


def test_only_a_rejected_answer_may_be_cut_off(of_kto, sample, tiny):
    answer = tiny.encode(CHAT[3]["content"], add_special_tokens=False)
    row = sample | {"completion": CHAT[3:], "completion_ids": answer[:-2]}
    assert of_kto([row | {"label": False}]) == ("pass", [("warning", "loss-mask")])
    assert of_kto([row | {"label": True}]) == ("fail", [("error", "loss-mask")])
    assert of_kto([row | {"label": True, "completion_ids": [*answer, 1]}]) == ("pass", [])


def test_a_saved_row_passes_only_if_the_collator_is_known_to_leave_it_whole(of_kto, sample, tiny):
    answer = [*tiny.encode(CHAT[3]["content"], add_special_tokens=False), 1]
    row = sample | {"completion": CHAT[3:], "completion_ids": answer, "label": True}
    length = len(row["prompt_ids"] + answer)
    assert of_kto([row], None) == ("incomplete", []) and of_kto([row], length) == ("pass", [])
    assert of_kto([row], length - 1) == ("fail", [("error", "loss-mask")])
    assert of_kto([row | {"label": False}], length - 1) == ("pass", [("warning", "loss-mask")])
    assert of_kto([row], length - 1, truncation_mode="keep_end")[0] == "fail"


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


def test_a_prompt_that_trl_took_from_two_texts_may_end_inside_a_word(judged, tiny, tmp_path):
    def verdict(record):
        trained = [{"file": str(write_rows(tmp_path / "pair.jsonl", [record | ids])), "max_length": 0}]
        return seen(judged([], trained=trained, served_as="completions"))

    pair = {"chosen": "de is high.", "rejected": "me is up."}
    ids = {f"{name}_ids": [*tiny.encode(f"The ti{text}")[2:], 1] for name, text in pair.items()}
    ids["prompt_ids"] = tiny.encode("The tide")[:2]
    assert verdict(pair | {"prompt": "The ti"}) == ("pass", [])
    assert verdict({"prompt": "The ti"} | pair) == ("fail", [("error", "boundary-merge")])
