from tests.rules.inputs import TURN, server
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
