from parity.inputs.trained import trained_row
from tests.trained.rows import chat_row, tokenizer_of


def test_an_answer_is_trained_with_its_stop_token(broken, tiny_model):
    row = chat_row(tokenizer_of(tiny_model))
    masked = row | {"labels": [*row["labels"][:-1], -100]}
    assert not broken("trained-mask", tiny_model, trained_row(row))
    assert broken("trained-mask", tiny_model, trained_row(masked)) == {"stop-masked"}
