"""Whether the next prompt keeps the last prompt and its output, and what a break did to them."""

import pytest
from tokenizers import Tokenizer

from parity.compare.drift import Effect, find_drift

PROMPT = "<|turn|>user\nHow warm is Graz?<|end|>\n<|turn|>assistant\n"
END = "<|end|>"
NEXT_TURN = "\n<|turn|>user\nGraz: 4 degrees, from look_up<|end|>\n<|turn|>assistant\n"


@pytest.fixture(scope="module")
def tokenizer(model_folder):
    return Tokenizer.from_file(str(model_folder("tiny") / "tokenizer.json"))


def drift_of(tokenizer, prompt, output, next_prompt):
    def ids(text):
        return tokenizer.encode(text, add_special_tokens=False).ids if isinstance(text, str) else text

    return find_drift(ids(prompt), ids(output), ids(next_prompt), lambda some: tokenizer.decode(some, False))


def test_a_kept_prefix_is_not_decoded():
    assert find_drift([1, 2], (3,), (1, 2, 3, 4), decode=None) is None


@pytest.mark.parametrize(
    ("sampled", "rendered", "lost"),
    [
        ('{"city":"Graz"}', '{"city": "Graz"}', ()),
        ('{"hours": 1.50, "far": 1e3}', '{"far": 1000.0, "hours": 1.5}', ()),
        (r'{"city": "Z\u00fcrich \ud83c\udf0a"}', '{"city": "Zürich 🌊"}', ()),
        ('{"exact": false}', "{'exact': False}", ()),
        ("<think>\n\n</think>\n\nMild.", "Mild.", ()),
        ("<think>Alps</think>Mild.", "Mild.", ("Alps",)),
        ("look_up Graz", "", ("look_up", "Graz")),
        ('{"hours": 1.50}', '{"hours": 1}', ("1.5",)),
    ],
)
def test_lost_text_is_told_from_respelled_text(tokenizer, sampled, rendered, lost):
    drift = drift_of(tokenizer, PROMPT, sampled + END, PROMPT + rendered + END + NEXT_TURN)
    assert (drift.cause, drift.in_output, drift.lost) == ("turn-drift", True, lost)
    assert drift.effect is (Effect.LOST if lost else Effect.RESPELLED)


def test_the_same_text_in_other_ids_is_retokenization(tokenizer):
    letters = [tokenizer.encode(letter, add_special_tokens=False).ids[0] for letter in " the"]
    drift = drift_of(tokenizer, PROMPT + "A", letters, PROMPT + "A the" + END)
    assert (drift.cause, drift.effect) == ("retokenization-drift", Effect.RETOKENIZED)
    assert drift.position == len(tokenizer.encode(PROMPT + "A", add_special_tokens=False).ids)


def test_a_part_of_the_prompt_may_move_or_go(tokenizer):
    tools, history = "Tools: tide_table. ", PROMPT + "Mild." + END
    moved = drift_of(tokenizer, tools + PROMPT, "Mild." + END, history + tools + NEXT_TURN)
    assert (moved.position, moved.in_output, moved.effect) == (0, False, Effect.MOVED)
    gone = drift_of(tokenizer, tools + PROMPT, "Mild." + END, history + NEXT_TURN)
    assert (gone.effect, gone.lost) == (Effect.LOST, ("Tools", "tide_table"))


def test_a_next_prompt_that_is_cut_short_loses_text(tokenizer):
    assert drift_of(tokenizer, PROMPT, "Mild." + END, []).effect is Effect.LOST
