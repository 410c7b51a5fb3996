from tests.tiny_model import TEMPLATE


def test_an_old_template_in_the_config(broken, tiny):
    assert not broken("one-template", tiny.set(chat_template=TEMPLATE))
    assert broken("one-template", tiny.set(chat_template="Old " + TEMPLATE)) == {""}
