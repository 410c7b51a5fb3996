def test_a_flag_that_the_post_processor_contradicts(broken, tiny):
    assert not broken("flags-obeyed", tiny.set(add_bos_token=True))
    assert broken("flags-obeyed", tiny.set(add_bos_token=False)) == {"bos"}
