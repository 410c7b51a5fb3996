def test_dropout_that_was_left_on(broken, tiny):
    assert not broken("no-dropout", tiny)
    with tiny.editing() as document:
        document["model"]["dropout"] = 0.1
    assert broken("no-dropout", tiny) == {""}
