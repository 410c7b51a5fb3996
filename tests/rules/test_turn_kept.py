from parity.turns.own_chats import chat_shape
from tests.rules.inputs import TURN, chat, server
from tests.tiny_model import TEMPLATE


def test_a_template_that_changes_earlier_answers(broken, tiny):
    assert not broken("turn-kept", tiny, TURN)
    for earlier, key in {"''": "answer-dropped", "' ' + message.content": "answer-rewritten"}.items():
        content = "{{ " + earlier + " if message.role == 'assistant' else message.content }}"
        assert broken(
            "turn-kept", tiny.set_template(TEMPLATE.replace("{{ message.content }}", content)), TURN
        ) == {key}


def test_another_backend_is_judged_against_the_reference(broken, tiny, plug_in):
    assert broken("turn-kept", tiny, TURN, backend=plug_in("spacious", server("' ' + text"))) == {"reshaped"}


def test_chats_that_differ_only_in_their_words_have_one_shape():
    assert chat_shape(chat()) == chat_shape(chat("Where?", "Here."))
    assert chat_shape(chat()) != chat_shape(chat(answer="<think>Ebb.</think>Now."))
