from parity.cases.logged import LoggedTurns
from parity.compare.verdicts import Agreed
from parity.rules import RULES
from tests.logs.verdicts import inspect


def test_a_prompt_must_start_with_the_last_prompt_and_its_output(pool, tiny_model):
    inspected, judge = inspect(pool, tiny_model), RULES["rollout-continues"].judge
    assert list(judge(inspected, LoggedTurns([70, 71], [72], [70, 71, 72, 73]))) == [Agreed()]
    (found,) = judge(inspected, LoggedTurns([70, 71], [72], [70, 71, 73], turn=5))
    assert (found.key, found.turn, found.position) == ("lost", 5, 2)
