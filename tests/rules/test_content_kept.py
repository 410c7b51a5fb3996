from tests.rules.inputs import chat
from tests.tiny_model import TEMPLATE


def test_a_template_that_leaves_out_system_messages(broken, tiny):
    assert not broken("content-kept", tiny)
    tiny.set_template(TEMPLATE.replace("in messages", "in messages if message.role != 'system'"))
    assert broken("content-kept", tiny) == {"system messages"}


def test_a_template_that_cuts_long_messages_short(broken, tiny):
    tiny.set_template(TEMPLATE.replace("{{ message.content }}", "{{ message.content[:50] }}"))
    assert not broken("content-kept", tiny, chat())
    assert broken("content-kept", tiny, chat("When? " * 20)) == {"user messages"}
