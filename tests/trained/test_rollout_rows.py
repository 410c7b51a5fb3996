"""Rollouts in which a part could pass without being compared."""

import pytest

from tests.trained.rows import CHAT, chat_row, rendered, seen, write_rows

PASS, INCOMPLETE = ("pass", []), ("incomplete", [])


@pytest.fixture
def simulated(check, tiny_model, tmp_path):
    def run(*rows):
        file = str(write_rows(tmp_path / "rollouts.jsonl", rows))
        return seen(check(tiny_model, suites=[], backends=[], rollouts=[{"file": file}]))

    return run


@pytest.fixture
def turns(tiny):
    """Two turns, of which the second continues the first."""
    prompts = [rendered(tiny, CHAT[:at], add_generation_prompt=True) for at in (1, 3)]
    return [
        {"prompt_ids": prompt, "response_ids": rendered(tiny, CHAT[:at])[len(prompt) :]}
        for prompt, at in zip(prompts, (2, 4), strict=True)
    ]


def test_a_turn_whose_ids_were_not_logged_proves_nothing(simulated, turns):
    first, second = turns
    assert simulated({"turns": turns}) == PASS
    assert simulated({"turns": [first | {"response_ids": []}, second]}) == INCOMPLETE
    assert simulated({"turns": [first, second, second | {"prompt_ids": None}]}) == INCOMPLETE
    assert simulated(*(each | {"response_ids": [], "rollout_id": 1} for each in turns)) == INCOMPLETE


def test_what_a_turn_adds_must_be_ids_of_this_tokenizer(simulated, turns):
    later = turns[1] | {"prompt_ids": [*turns[1]["prompt_ids"], 9000]}
    assert simulated({"turns": [turns[0], later]}) == ("fail", [("error", "stale-token-ids")])


def test_turns_with_masks_are_compared_with_each_other(simulated, turns, tiny):
    def rows(*turns):
        masks = ({"response_mask": [1] * len(each["response_ids"])} for each in turns)
        return [each | next(masks) | {"rollout_id": 1, "turn": at} for at, each in enumerate(turns)]

    rewritten = rendered(tiny, [CHAT[0], CHAT[3], CHAT[2]], add_generation_prompt=True)
    assert simulated(*rows(*turns)) == simulated(*rows(turns[0])) == PASS
    assert simulated(*rows(turns[0], turns[1] | {"prompt_ids": rewritten})) == (
        "fail",
        [("error", "turn-drift")],
    )


def test_a_sequence_beside_its_turns_is_judged_too(simulated, turns, tiny):
    row = chat_row(tiny, source=False) | {"turns": turns}
    assert simulated(row) == PASS
    assert simulated(row | {"labels": [*row["labels"][:-1], -100]}) == ("fail", [("error", "loss-mask")])


def test_a_rollout_may_be_named_in_its_metadata(simulated, turns):
    assert simulated(*(each | {"metadata": {"rollout_id": 1}} for each in turns)) == PASS


def test_turns_may_be_numbered_through_the_whole_log(simulated, turns):
    assert simulated(*(turns[at % 2] | {"rollout_id": at // 2, "turn_id": at} for at in range(8))) == PASS
