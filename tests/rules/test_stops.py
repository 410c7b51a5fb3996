from tests.tiny_model import TEMPLATE


def test_stop_ids_without_eos(broken, tiny):
    assert not broken("stops", tiny)
    assert broken("stops", tiny.set("generation_config.json", eos_token_id=2)) == {"eos"}


def test_a_turn_that_ends_in_a_token_that_stops_nothing(broken, tiny):
    tiny.add_token("<|eot|>", special=True).set_template(TEMPLATE.replace("eos_token", "'<|eot|>'"))
    assert broken("stops", tiny) == {"turn"}
