from parity.cases.trained_row import RowSource
from parity.inputs.trained import trained_row
from tests.trained.rows import CHAT, chat_row, tokenizer_of

CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "tide", "arguments": {}}}]}


def test_a_called_tool_must_be_declared(broken, tiny_model):
    def keys(name=None, before=(), **columns):
        tools = name and [{"type": "function", "function": {"name": name}}]
        messages = [*before, {"role": "user", "content": "When is the tide?"}, CALL]
        row = chat_row(tokenizer_of(tiny_model), messages, tools=tools) | columns
        return broken("trained-tools", tiny_model, trained_row(row, RowSource(messages, tools)))

    assert keys() == {"no-tools"} and keys("tides") == {"unknown-tool"}
    assert not keys("tide") and not keys(parity_rejected=True)
    assert not keys(before=[{"role": "system", "content": "You may call tide()."}])
    assert not broken("trained-tools", tiny_model, trained_row({"input_ids": [0, 1]}, RowSource(CHAT)))
