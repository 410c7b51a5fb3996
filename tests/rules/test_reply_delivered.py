from tests.rules.inputs import TURN, server


def test_a_server_that_loses_part_of_the_answer(broken, tiny, plug_in):
    assert not broken("reply-delivered", tiny, TURN, backend=plug_in("whole", server()))
    assert broken("reply-delivered", tiny, TURN, backend=plug_in("halved", server("text[:8]"))) == {
        "answer-unparsed"
    }
