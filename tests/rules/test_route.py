from tests.rules.inputs import table


def test_a_text_prompt_that_gains_a_bos(broken, tiny):
    assert not broken("route", tiny, table("ids", add_bos=False))
    assert broken("route", tiny, table("text", add_bos=False)) == {"text:framing"}
