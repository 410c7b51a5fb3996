from parity.cases.completion import Completion


def test_a_prompt_that_ends_inside_a_token(broken, tiny):
    assert not broken("completion-boundary", tiny, Completion("It is", " the tide"))
    assert broken("completion-boundary", tiny, Completion("It is ", "the tide")) == {"tokens"}
