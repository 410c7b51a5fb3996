def test_a_template_that_refuses_every_chat(broken, tiny):
    assert not broken("renders", tiny)
    assert broken("renders", tiny.set_template("{{ raise_exception('No.') }}")) == {""}
