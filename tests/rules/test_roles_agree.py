def test_a_config_with_another_pad_id(broken, tiny):
    assert not broken("roles-agree", tiny)
    assert broken("roles-agree", tiny.set("config.json", pad_token_id=3)) == {"pad"}
