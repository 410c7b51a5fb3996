import pytest

from tests.rules.inputs import TURN, server


@pytest.mark.parametrize(
    ("streamed", "keys"),
    [("text", set()), ("text[1:]", {"stream-differs"}), ("text + ' '", {"stream-space"})],
)
def test_a_stream_that_differs_from_the_whole_reply(broken, tiny, plug_in, streamed, keys):
    backend = plug_in("streaming", server(f"{streamed} if is_stream else text"))
    assert broken("stream-agrees", tiny, TURN, backend=backend) == keys
