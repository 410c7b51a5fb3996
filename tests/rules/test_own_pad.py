from tests.tiny_model import END


def test_padding_with_eos(broken, tiny):
    assert not broken("own-pad", tiny)
    assert broken("own-pad", tiny.set(pad_token=END)) == {""}
