def test_a_vocabulary_that_outgrows_the_embedding(broken, tiny):
    assert not broken("in-embedding", tiny)
    assert broken("in-embedding", tiny.set("config.json", vocab_size=300)) == {""}
