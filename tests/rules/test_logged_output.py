import json

import pytest
from transformers import AutoTokenizer

from parity.cases.logged import LoggedOutput
from parity.rules import RULES
from tests.logs.verdicts import inspect, state_of

ARGUMENTS = {"to": "Föhr (north)", "seats": 2}
CALL = f'<tool_call>\n{{"name": "ferry", "arguments": {json.dumps(ARGUMENTS)}}}\n</tool_call>'
IN_TAGS = (
    "<tool_call>\n<function=ferry>\n<parameter=to>\nFöhr (north)\n</parameter>\n"
    "<parameter=seats>\n2\n</parameter>\n</function>\n</tool_call>"
)
FORMATS = [
    CALL,
    IN_TAGS,
    '{"name":"ferry","parameters":{"seats":2,"to":"Föhr (north)"}}',
    '[TOOL_CALLS] [{"name": "ferry", "arguments": {"to": "Föhr (north)", "seats": 2}, "id": "abcDEF123"}]',
    '[TOOL_CALLS]ferry[ARGS]{"to": "Föhr (north)", "seats": 2}',
    "[ferry(to='Föhr (north)', seats=2)]",
    "<tool_call>ferry\n<arg_key>to</arg_key>\n<arg_value>Föhr (north)</arg_value>\n"
    "<arg_key>seats</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    "<|channel|>commentary to=functions.ferry <|constrain|>json<|message|>"
    '{"to":"Föhr (north)","seats":2}<|call|>',
    '<|tool_call_begin|>functions.ferry:0<|tool_call_argument_begin|>{"to":"Föhr (north)","seats":2}',
    '{"to": "Föhr (north)", "seats": 2}',
]


def calls(arguments=ARGUMENTS, name="ferry"):
    return [{"function": {"name": name, "arguments": json.dumps(arguments)}}]


@pytest.fixture
def state(pool, tiny_model):
    inspected, tokenizer = inspect(pool, tiny_model), AutoTokenizer.from_pretrained(tiny_model)

    def judge(written, text="", end=(tokenizer.eos_token_id,), **logged):
        ids = [*tokenizer.encode(written, add_special_tokens=False), *end]
        return state_of(list(RULES["logged-output"].judge(inspected, LoggedOutput(ids, text, **logged))))

    judge.ids_of = lambda text: tokenizer.encode(text, add_special_tokens=False)
    return judge


def test_what_a_server_leaves_out_is_no_difference(state):
    dot, half = state.ids_of("."), state.ids_of("\U00020bb7")[:2]
    assert state(" At noon.\n", "At noon.") == "agreed"
    assert state("At noon.\nUser: and", "At noon.", stop=["\nUser"], end=()) == "agreed"
    assert state("At noon", "At noon", end=dot, stop_ids=dot) == "agreed"
    assert state("At noon", "At noon", end=half) == state("At noon", "At noon\ufffd", end=half) == "agreed"
    assert state("<think>\n\n</think>\n\nAt noon.", "At noon.") == "agreed"
    assert state("<think>Hm.</think>At noon.", "At noon.", reasoning="Hm.") == "agreed"
    assert state("Hm.\n</think>\nAt noon.", "At noon.", reasoning="Hm.\n") == "agreed"
    assert state(" noon.", "When? At noon.", echo=True, echoed="When? At") == "agreed"


def test_any_other_change_is_one(state):
    for part in ("", "At noon", "or later.", "noon, or"):
        assert state("At noon, or later.", part) == "output-lost"
    assert state("At noon", "At noon", end=state.ids_of(".")) == "output-lost"
    assert state("<b>At noon.", "At noon.") == "output-lost"
    assert state("At noon.", "At noon. noon.") == state("At noon.", "At noon.\ufffd") == "output"
    assert state("<think>Hm. No.</think>At noon.", "At noon.", reasoning="No. Hm.") == "output"
    assert state("<think>Hm. No.</think>At noon.", "No. At noon.", reasoning="Hm.") == "output"
    assert state("<think>Hm.</think>At noon.", "At", reasoning="Hm.") == "output-lost"
    assert state(" noon.", "When? At 1 noon.", echo=True, echoed="When? At") == "output"
    assert state("At noon.", "At noon.", end=[4_000_000]) == "output"


def test_spaces_that_were_cleaned_up_are_named(pool, copy_of):
    model = copy_of("tiny").set(clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output=True)
    ids = AutoTokenizer.from_pretrained(str(model)).encode("It is late .", add_special_tokens=False)
    (found,) = RULES["logged-output"].judge(inspect(pool, model), LoggedOutput(ids, "It is late."))
    assert found.cause == "decode-options"


@pytest.mark.parametrize("written", FORMATS)
def test_calls_must_be_those_that_were_written(state, written):
    assert state(written, calls=calls()) == "agreed"
    for other in ({"to": "Föhr (north"}, {"to": "(north) Föhr"}, {"seats": -2}, {"seats": 22}):
        assert state(written, calls=calls(ARGUMENTS | other)) != "agreed"
    assert state(written, calls=calls({"to": ARGUMENTS["to"]})) != "agreed"
    assert state(written, calls=calls() * 2) == "output"
    assert state(f"{written} {written}", calls=calls()) != "agreed"


def test_text_beside_a_call_must_reach_the_client(state):
    assert state(f"Wait.\n{CALL}\nDone.", "Wait.\n\nDone.", calls=calls()) == "agreed"
    assert state(f"Wait.\n{CALL}\nDone.", "Wait.", calls=calls()) == "output-lost"
    assert state(f"Wait.\n{CALL}", "", calls=calls()) == "output-lost"
    assert state(CALL, calls=calls(name="bus")) != "agreed"


def test_what_the_log_does_not_show_is_not_compared(state):
    assert state("At noon.", None) == "not compared"
    assert state("<think>Hm.</think>At noon.", "At noon.") == "not compared"
    assert state("CALL ferry WITH to Föhr (north) AND seats 2", calls=calls()) == "not compared"


@pytest.mark.parametrize("name", ["smollm2", "mistral"])
def test_a_server_that_decodes_in_pieces_is_named(pool, model_folder, name):
    model, tokenizer = inspect(pool, model_folder(name)), AutoTokenizer.from_pretrained(model_folder(name))
    ids = tokenizer.encode("The fish \U00020bb7 and \U00020bb7 again.", add_special_tokens=False)
    alone, whole = "".join(tokenizer.decode([each]) for each in ids), tokenizer.decode(ids)

    def cause(text):
        (found,) = RULES["logged-output"].judge(model, LoggedOutput(ids, text))
        return found.cause

    spoiled = (whole.replace("\U00020bb7", *each) for each in (["\ufffd"], [""], ["\ufffd\ufffd", 1]))
    assert "\ufffd" in alone and set(map(cause, [alone, *spoiled])) == {"streaming-decode"}
    assert cause(alone.replace("fish", "bird")) is None


@pytest.mark.parametrize(
    ("eos", "key"), [("<|im_end|>", "output-runs-on"), ("<|endoftext|>", "turn-runs-on")]
)
def test_an_output_ends_with_its_turn(pool, copy_of, eos, key):
    folder = copy_of("smollm2").set(eos_token=eos, pad_token="<|endoftext|>")
    (folder.path / "special_tokens_map.json").unlink(missing_ok=True)
    (folder.path / "generation_config.json").write_text("{}")
    model, tokenizer = inspect(pool, folder), AutoTokenizer.from_pretrained(str(folder))

    def state(written, text, **logged):
        output = LoggedOutput(tokenizer.encode(written), text, **logged)
        return state_of(list(RULES["logged-output"].judge(model, output)))

    for text in ("Yes. No.", "Yes.", None):
        assert state("Yes.<|im_end|> No.<|im_end|>", text) == key
    assert state("Yes.<|im_end|> No.", "Other words") == "output"
    assert state("Yes.<|im_end|> No.", "Yes. No.", ignore_eos=True) == "agreed"
    assert state("Yes.<|im_end|> No.", "Yes. No.", min_tokens=4) == "agreed"
    assert state("Yes.<|im_end|> No.", "Yes. No.", min_tokens=2) == key
    assert state("Yes.<|im_end|><|endoftext|><|endoftext|>", "Yes.") == "agreed"
    assert state("Yes.<|im_end|>\n<|endoftext|>", "Yes.") == (key if eos == "<|im_end|>" else "agreed")
    assert state("Yes. No.", "Yes. No.", stop_ids=tokenizer.encode(".")) == "output-runs-on"
