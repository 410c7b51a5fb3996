from transformers import AutoTokenizer

from parity.cases import Chat
from parity.cases.logged import LoggedPrompt
from parity.rules import RULES
from tests.logs.verdicts import inspect, state_of


def test_a_prompt_agrees_only_with_the_ids_of_training(pool, tiny_model):
    chat, inspected = Chat([{"role": "user", "content": "Tide?"}]), inspect(pool, tiny_model)
    render = AutoTokenizer.from_pretrained(tiny_model).apply_chat_template
    ids = render(chat.messages, add_generation_prompt=True, return_dict=False)
    right, cut, none = (
        list(RULES["logged-prompt"].judge(inspected, LoggedPrompt(chat, each)))
        for each in (ids, ids[:-1], None)
    )
    assert (state_of(right), state_of(none)) == ("agreed", "not compared")
    assert (cut[0].case, [each.ids for each in cut[0].sides.values()]) == (chat, [ids, ids[:-1]])
