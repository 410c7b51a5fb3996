def test_an_added_token_that_is_listed_after_a_gap(broken, tiny):
    assert not broken("tables-agree", tiny)
    with tiny.add_token("<plan>").editing() as document:
        document["added_tokens"][-1]["id"] += 5
    assert broken("tables-agree", tiny) == {""}
