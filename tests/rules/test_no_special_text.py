import pytest

from parity.cases import Encode
from tests.rules.inputs import chat
from tests.tiny_model import END


def test_a_text_that_quotes_a_special_token(broken, tiny):
    assert not broken("no-special-text", tiny, Encode("It ends with <|end."), chat())
    assert broken("no-special-text", tiny, Encode(f"It ends with {END}.")) == {""}


@pytest.mark.parametrize(("special", "keys"), [(True, {"tags"}), (False, set())])
def test_a_tag_in_an_answer_must_survive_decoding(broken, tiny, special, keys):
    assert (
        broken("no-special-text", tiny.add_token("<plan>", special=special), chat(answer="<plan>Wait."))
        == keys
    )


def test_a_special_tag_survives_where_the_server_is_told_to_keep_it(broken, tiny):
    model = tiny.add_token("<plan>", special=True).set("generation_config.json", skip_special_tokens=False)
    assert not broken("no-special-text", model, chat(answer="<plan>Wait."))
