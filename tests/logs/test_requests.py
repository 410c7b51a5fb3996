"""`--requests`, in `check`, `scan` and `repro`."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.findings import errors, only_error
from tests.servers import stock_templates

ASKED = [{"role": "user", "content": "When does the ferry leave?"}]


@pytest.fixture
def exchange(tokenizer):
    def make(request=None, text="At noon.", output=None, **rendering):
        request = request or {"messages": ASKED}
        rendering = {"add_generation_prompt": True, "return_dict": False, **rendering}
        ids = tokenizer.apply_chat_template(ASKED, **rendering)
        output = output or tokenizer.encode(text + "<|im_end|>")
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "token_ids": output}
        return {"request": request, "response": {"prompt_token_ids": ids, "choices": [choice]}}

    return make


def test_correct_requests_of_every_shape_pass(judge, exchange, tokenizer):
    whole, encode = exchange(), tokenizer.encode
    prompt_ids, output = whole["response"]["prompt_token_ids"], encode("At noon.")
    chunks = [{"prompt_token_ids": prompt_ids, "choices": [{"index": 0, "delta": {"role": "assistant"}}]}]
    chunks += [
        {"choices": [{"delta": {"content": tokenizer.decode(each)}, "token_ids": [each]}]} for each in output
    ]
    completions = [
        {"index": at, "text": " b", "token_ids": encode(" b. c"), "prompt_token_ids": encode(text)}
        for at, text in enumerate(("one", "two"))
    ]
    rows = [
        whole,
        whole["request"] | whole["response"],
        {"request": whole["request"], "response": chunks},
        {
            "request": json.dumps(whole["request"]),
            "response": "".join(f"data: {json.dumps(each)}\n\n" for each in chunks),
        },
        {"request": {"prompt": ["one", "two"], "stop": ". c"}, "response": {"choices": completions}},
        {"prompt": "a b c", "truncate_prompt_tokens": 2, "prompt_token_ids": encode("a b c")[-2:]},
        {"prompt": [5, 6], "prompt_token_ids": [5, 6]},
        {"messages": ASKED, "truncate_prompt_tokens": 4, "prompt_token_ids": prompt_ids[-4:]},
        exchange(
            {"messages": ASKED, "add_generation_prompt": False, "prompt_logprobs": 0},
            add_generation_prompt=False,
        ),
        exchange({"messages": ASKED, "continue_final_message": True}),  # SGLang answers a user's message.
        exchange(
            {"messages": [{"role": "user", "content": [{"type": "text", "text": ASKED[0]["content"]}]}]}
        ),
        exchange(output=encode("<think></think>At noon.")),
    ]
    report = judge("requests", rows)
    assert report.verdict == "pass", [(each.summary, each.witness.origin) for each in report.findings]
    assert (report.models[0].logs[0].prompts, report.models[0].logs[0].outputs) == (13, 10)


def test_wrong_prompt_ids_are_named_by_cause_and_replay(judge, exchange, run_cli):
    rows = [
        exchange(),
        exchange(add_generation_prompt=False),
        exchange(add_generation_prompt=False),
        exchange(),
    ]
    rows[3]["response"]["prompt_token_ids"] = list(range(3000, 3030))
    report = judge("requests", rows)
    found = {each.cause: (each.cases, each.witness.origin) for each in errors(report)}
    assert found == {
        "template-renderer": (2, "log.jsonl, line 2"),
        "wrong-tokenizer-served": (1, "log.jsonl, line 4"),
    }
    assert run_cli("repro", errors(report)[0].repro).exit_code == 1


@pytest.mark.parametrize("output", [[900, 901, 902], [4_000_000]])
def test_output_ids_are_held_against_the_text(judge, exchange, run_cli, model_folder, output):
    finding = only_error(judge("requests", [exchange(), exchange(output=output)]))
    assert (finding.cause, finding.witness.origin) == ("wrong-tokenizer-served", "log.jsonl, line 2")
    assert run_cli("repro", finding.repro).exit_code == 1
    done = run_cli("repro", "log.jsonl", "--model", model_folder("smollm2"), "--backend", "rust")
    assert done.exit_code == 1 and "do not decode to the logged text" in done.stdout


def test_a_call_in_the_history_reaches_the_reference_in_its_training_form(judge, copy_of, run_cli):
    model = copy_of("smollm2").set_template(stock_templates()["qwen2_5"].read_text())

    def history(arguments, content):
        call = {"id": "c1", "type": "function", "function": {"name": "ferry", "arguments": arguments}}
        result = {"role": "tool", "tool_call_id": "c1", "content": "12:00"}
        return [*ASKED, {"role": "assistant", "content": content, "tool_calls": [call]}, result]

    render = AutoTokenizer.from_pretrained(model).apply_chat_template
    ids = render(history({"to": "Föhr"}, ""), add_generation_prompt=True, return_dict=False)
    row = {"messages": history('{"to":"F\\u00f6hr"}', None), "prompt_token_ids": ids}
    assert judge("requests", [row], model=model).verdict == "pass"
    Path("one.json").write_text(json.dumps(row, indent=1))
    assert "AGREE" in run_cli("repro", "one.json", "--model", model, "--backend", "rust").stdout
    assert (
        judge("requests", [row | {"messages": history('{"to":"Amrum"}', None)}], model=model).verdict
        == "fail"
    )


def test_the_date_that_a_server_printed_is_no_difference(judge, model_folder):
    model = model_folder("smollm3")
    ids = AutoTokenizer.from_pretrained(model).apply_chat_template(
        ASKED, add_generation_prompt=True, return_dict=False
    )
    assert judge("requests", [{"messages": ASKED, "prompt_token_ids": ids}], model=model).verdict == "pass"


def test_a_log_without_ids_is_incomplete(judge):
    report = judge("requests", [{"request": {"messages": ASKED}, "response": {"choices": []}}])
    assert report.verdict == "incomplete" and "return_token_ids" in report.not_run[0].reason
