from tests.tiny_model import TEMPLATE


def test_a_template_that_prints_the_date(broken, tiny):
    assert not broken("no-clock", tiny)
    assert broken("no-clock", tiny.set_template("{{ strftime_now('%Y') }}" + TEMPLATE)) == {""}
