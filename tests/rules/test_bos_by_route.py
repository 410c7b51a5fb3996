from tests.tiny_model import TEMPLATE


def test_a_template_that_writes_the_bos_that_the_tokenizer_adds(broken, tiny):
    assert broken("bos-by-route", tiny) == {"completion:2:1"}
    assert "twice" in broken("bos-by-route", tiny.set_template("{{ bos_token }}" + TEMPLATE))
    assert not broken("bos-by-route", tiny.set_template(TEMPLATE).set("tokenizer.json", post_processor=None))
