from parity.cases.logged import LoggedTurns
from parity.compare.verdicts import NotCompared
from parity.rules import RULES
from tests.logs.verdicts import inspect


def test_a_prompt_must_start_with_the_last_prompt_and_its_output(pool, tiny_model):
    inspected, judge = inspect(pool, tiny_model), RULES["rollout-continues"].judge
    (plain,) = judge(inspected, LoggedTurns([70, 71], [72], [70, 71, 72, 73]))
    assert isinstance(plain, NotCompared) and "--served-as completions" in plain.reason
    assert "build its prompts with the template" in plain.reason
    (found,) = judge(inspected, LoggedTurns([70, 71], [72], [70, 71, 73], turn=5))
    assert (found.key, found.turn, found.position) == ("lost", 5, 2)
