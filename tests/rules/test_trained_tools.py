from parity.cases.trained_row import RowSource
from parity.inputs.trained import trained_row
from tests.tiny_model import TEMPLATE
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


def test_arguments_must_not_be_quoted_twice(broken, copy_of):
    def keys(arguments, written="call.function.arguments | tojson"):
        model = copy_of("tiny").set_template(TEMPLATE.replace("call.function.arguments | tojson", written))
        tools = [{"type": "function", "function": {"name": "tide"}}]
        call = CALL | {"tool_calls": [{"function": {"name": "tide", "arguments": arguments}}]}
        messages = [{"role": "user", "content": "When is the tide?"}, call]
        row = chat_row(tokenizer_of(model), messages, tools=tools)
        return broken("trained-tools", model, trained_row(row, RowSource(messages, tools)))

    as_text = (
        "call.function.arguments if call.function.arguments is string else call.function.arguments | tojson"
    )
    assert keys('{"port": "Brest"}') == keys("{}") == {"arguments-quoted"}
    assert not keys({"port": "Brest"})
    assert not keys('{"port": "Brest"}', as_text)
    assert not keys('{"port": "Brest"}', f"({as_text}) | tojson")
