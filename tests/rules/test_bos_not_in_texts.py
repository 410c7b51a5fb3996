from parity.cases import Encode
from tests.tiny_model import START


def test_a_text_that_has_its_bos_already(broken, tiny):
    assert not broken("bos-not-in-texts", tiny, Encode("Hi"))
    assert broken("bos-not-in-texts", tiny, Encode(f"{START}Hi")) == {""}
    assert not broken(
        "bos-not-in-texts", tiny.set("tokenizer.json", post_processor=None), Encode(f"{START}Hi")
    )
