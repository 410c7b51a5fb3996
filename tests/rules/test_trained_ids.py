from parity.cases.trained_row import RowSource
from parity.inputs.trained import trained_row
from tests.trained.rows import CHAT, chat_row, tokenizer_of


def test_a_row_must_hold_its_source_and_nothing_more(broken, tiny_model):
    row, source = chat_row(tokenizer_of(tiny_model)), RowSource(CHAT)
    longer = {name: [*row[name], 300] for name in ("input_ids", "labels")}
    assert not broken("trained-ids", tiny_model, trained_row(row, source), trained_row(row))
    assert broken("trained-ids", tiny_model, trained_row(longer, source)) == {"unknown"}
    other = RowSource([*CHAT[:3], CHAT[1]])
    assert broken("trained-ids", tiny_model, trained_row(row, other)) == {"other-text"}
