def test_a_post_processor_that_adds_bos_twice(broken, tiny):
    assert not broken("added-once", tiny)
    with tiny.editing() as document:
        steps = document["post_processor"]["single"]
        steps.insert(0, steps[0])
    assert broken("added-once", tiny) == {"bos"}
