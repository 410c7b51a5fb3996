from tests.tiny_model import TEMPLATE


def test_a_generation_prompt_that_no_answer_starts_with(broken, tiny):
    assert not broken("prompt-is-prefix", tiny)
    assert broken(
        "prompt-is-prefix", tiny.set_template(TEMPLATE + "{% if add_generation_prompt %}Well:{% endif %}")
    ) == {"text"}
