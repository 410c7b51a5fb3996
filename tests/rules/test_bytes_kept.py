from parity.cases import Encode
from tests.rules.inputs import chat, without_byte


def test_a_byte_that_has_no_token(broken, tiny):
    assert not broken("bytes-kept", tiny, Encode("a\x04b"))
    without_byte(tiny)
    assert broken("bytes-kept", tiny) == broken("bytes-kept", tiny, chat("a\x04b")) == {""}
    assert not broken("bytes-kept", tiny, Encode("ab"))
