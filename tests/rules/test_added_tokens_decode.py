def test_an_added_token_that_is_read_as_bytes(broken, tiny):
    assert not broken("added-tokens-decode", tiny.add_token("<潮>"))
    assert broken("added-tokens-decode", tiny.add_token("<año>")) == {""}
