from parity.inputs.trained import trained_row
from tests.trained.rows import chat_row, pair_row, tokenizer_of


def test_a_masked_prompt_uses_the_chat_template(broken, tiny_model):
    tokenizer = tokenizer_of(tiny_model)
    alpaca = pair_row(tokenizer.encode("### Instruction:\nHi\n\n### Response:\n"), [300, 1])
    assert not broken("trained-template", tiny_model, trained_row(chat_row(tokenizer)))
    assert broken("trained-template", tiny_model, trained_row(alpaca)) == {"no-template"}
