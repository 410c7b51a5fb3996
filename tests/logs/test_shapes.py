"""The logs of SGLang, LiteLLM, batch jobs, verifiers and SkyRL, with the keys that their sources have."""

import json
import random

import pytest

from parity.cases import Chat
from parity.errors import InputError
from parity.report.brief import what_was_proven
from tests.logs import verdicts
from tests.logs.test_reading import HEALTH, chain, exchanges, guessed, write_csv

THREE = ["agreed", "differed", "output-lost"]
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tides.", "parameters": {}}}]
ASKED = [{"role": "user", "content": "When does the ferry leave?"}]


@pytest.fixture
def inspected(loaded):
    return loaded("smollm2")


def taken_apart(row):
    (choice,) = row["response"]["choices"]
    return row["response"]["prompt_token_ids"], choice["token_ids"], choice["message"]


def sglang(row):
    prompt, output, message = taken_apart(row)
    choice = {"index": 0, "message": message, "prompt_token_ids": prompt, "response_token_ids": output}
    return row | {"response": {"choices": [choice | {"matched_stop": 2}]}}


def sglext(row):
    prompt, output, message = taken_apart(row)
    ids = {"input_ids": prompt, "output_ids": [output]}
    return row | {"response": {"choices": [{"index": 0, "message": message}], "sglext": ids}}


def sglext_streamed(row):
    prompt, output, message = taken_apart(row)
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]},
        {"choices": [], "sglext": {"input_ids": prompt, "output_ids": [output]}},
    ]
    return row | {"response": "".join(f"data: {json.dumps(each)}\n\n" for each in chunks)}


def litellm(row, **parameters):
    prompt, output, message = taken_apart(row)
    choice = {"index": 0, "message": message, "provider_specific_fields": {"token_ids": output}}
    return {
        "call_type": "acompletion",
        "status": "success",
        "messages": row["request"]["messages"],
        "model_parameters": parameters,
        "response": {"prompt_token_ids": prompt, "choices": [choice]},
        "error_information": {"error_code": ""},
    }


@pytest.mark.parametrize("write", [verdicts.write, write_csv])
@pytest.mark.parametrize("shape", [sglang, sglext, sglext_streamed, litellm])
def test_each_shape_is_recognised_and_compared(inspected, tmp_path, shape, write):
    path = write(tmp_path / f"log.{'csv' if write is write_csv else 'jsonl'}", [*map(shape, exchanges())])
    assert guessed(path) == "requests"
    assert verdicts.states(inspected, "requests", path) == THREE


def test_sglang_takes_ids_in_place_of_the_messages(states, tokenizer):
    row = sglang(exchanges()[0])
    sent = row["response"]["choices"][0]["prompt_token_ids"]
    rows = [row | {"request": {"messages": ASKED, "input_ids": ids}} for ids in (sent, [*sent, 900])]
    assert states("requests", rows) == ["agreed", "differed"]


def generated(row):
    prompt, output, message = taken_apart(row)
    ending = {"type": "stop", "matched": 2}
    about = {
        "id": "a",
        "prompt_tokens": len(prompt),
        "completion_tokens": len(output),
        "finish_reason": ending,
    }
    return {"text": message["content"], "output_ids": output, "meta_info": about}


def streamed(reply, is_incremental):
    first = reply | {"text": "", "output_ids": reply["output_ids"][:1]}
    last = reply | {"output_ids": reply["output_ids"][is_incremental:]}
    return "".join(f"data: {json.dumps(each)}\n\n" for each in (first, last)) + "data: [DONE]\n\n"


GENERATED = {
    "text": lambda text, ids, reply: {"request": {"text": text}, "response": reply},
    "IDs": lambda text, ids, reply: {"request": {"input_ids": ids}, "response": reply},
    "flat": lambda text, ids, reply: {"input_ids": ids} | reply,
    "offline": lambda text, ids, reply: {"prompt": text} | reply,
    "stream": lambda text, ids, reply: {"request": {"text": text}, "response": streamed(reply, False)},
    "increments": lambda text, ids, reply: {"request": {"text": text}, "response": streamed(reply, True)},
    "batch": lambda text, ids, reply: {
        "request": {"text": [text, text], "sampling_params": [{}, {}]},
        "response": [reply, reply | {"meta_info": reply["meta_info"] | {"id": "b"}}],
    },
}


@pytest.mark.parametrize("write", [verdicts.write, write_csv])
@pytest.mark.parametrize("shape", GENERATED.values(), ids=GENERATED)
def test_sglangs_own_route_is_read(inspected, tmp_path, shape, write):
    rows = []
    for row in exchanges():
        right = inspected.side.ask(Chat(row["request"]["messages"]))
        rows.append(shape(right.text, right.ids, generated(row)))
    path = write(tmp_path / f"log.{'csv' if write is write_csv else 'jsonl'}", rows)
    assert guessed(path) == "requests"
    assert verdicts.states(inspected, "requests", path) == ["agreed", "bos-missing", "output-lost"]


def test_sglangs_own_route_may_give_ids_fail_or_take_images(states, inspected):
    row = exchanges()[0]
    right, reply = inspected.side.ask(Chat(row["request"]["messages"])), generated(row)
    sent = {"request": {"text": right.text}}
    rows = [sent | {"response": reply | {"prompt_token_ids": ids}} for ids in (right.ids, right.ids[::-1])]
    rows += [sent | {"status": status} for status in (400, 503)]
    rows.append({"request": {"text": right.text, "image_data": "a.png"}, "response": reply})
    assert states("requests", rows) == ["agreed", "differed", "apart", "not compared", "not compared"]


def test_litellm_holds_the_tools_apart_and_logs_no_template_argument(states, loaded):
    model = loaded("smollm3")

    def served(tools=None, **arguments):
        ids = model.side.ask(Chat(ASKED, tools=tools, template_kwargs=arguments)).ids
        choice = {"message": {"content": "No."}, "token_ids": model.side.encode(["No."])[0]}
        return {"request": {"messages": ASKED}, "response": {"prompt_token_ids": ids, "choices": [choice]}}

    rows = [
        litellm(served(tools=TOOLS), tools=TOOLS),
        litellm(served(), tools=TOOLS),
        litellm(served(enable_thinking=False)),
        litellm(
            served(enable_thinking=False), extra_body={"chat_template_kwargs": {"enable_thinking": False}}
        ),
        litellm(served()) | {"messages": [{"role": "user", "content": "redacted-by-litellm"}]},
        litellm(served()) | {"response": {}, "error_information": {"error_code": "429"}},
    ]
    found = states("requests", rows, model=model)
    assert found == ["agreed", "differed", "not compared", "agreed", "not compared", "apart"]


def test_litellm_logs_a_completion_as_a_message(states, tokenizer):
    text = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, tokenize=False)
    response = {"choices": [{"prompt_token_ids": tokenizer.encode(text)}]}
    row = {"call_type": "atext_completion", "model_parameters": {}, "response": response}
    rows = [row | {"messages": each} for each in (text, [{"role": "user", "content": text}])]
    assert states("requests", rows) == ["agreed", "agreed"]


def batch(rows):
    lines = [
        {"custom_id": f"r-{at}", "method": "POST", "url": "/v1/chat/completions", "body": row["request"]}
        for at, row in enumerate(rows)
    ]
    results = [
        {"id": "vllm-1", "custom_id": f"r-{at}", "response": {"status_code": 200, "body": row["response"]}}
        for at, row in enumerate(rows)
    ]
    return lines, [each | {"error": None} for each in results]


def test_a_batch_is_joined_by_custom_id_in_any_order(states, tmp_path):
    lines, results = batch(exchanges() * 10)
    random.Random(0).shuffle(lines)
    assert states("requests", results, lines) == THREE * 10 + ["apart"] * 30
    assert states("requests", lines + results) == ["apart"] * 30 + THREE * 10
    assert {guessed(verdicts.write(tmp_path / "half.jsonl", each)) for each in (lines, results)} == {
        "requests"
    }


def test_half_of_a_batch_is_not_compared(states):
    lines, results = batch(exchanges())
    assert states("requests", lines) == states("requests", results) == ["not compared"] * 3
    reused = [each | {"custom_id": "r-0"} for each in lines]
    assert states("requests", results[:1], reused)[0] == "not compared"
    rejected = results[0] | {
        "response": {"status_code": 400, "body": None},
        "error": {"error": {"code": 400}},
    }
    assert states("requests", [rejected]) == states("requests", [rejected], lines[:1])[:1] == ["apart"]


def counted(row, more=0):
    prompt, _, message = taken_apart(row)
    usage = {"prompt_tokens": len(prompt) + more}
    return {"request": row["request"], "response": {"choices": [{"message": message}], "usage": usage}}


def test_a_log_without_ids_is_compared_by_its_counts(states, tmp_path):
    row = exchanges()[0]
    streamed = counted(row, 7)
    streamed["response"] = [
        {"choices": [{"delta": {"content": "At"}}]},
        streamed["response"] | {"choices": []},
    ]
    flat = counted(row, 7)["request"] | counted(row, 7)["response"]
    unknown = counted(row, -len(row["response"]["prompt_token_ids"]))
    estimated = flat | {"call_type": "acompletion", "model_parameters": {"stream": True}}
    assert states("requests", [counted(row), counted(row, 7), streamed, flat, unknown, estimated]) == [
        *("agreed", "count", "count", "count", "not compared", "not compared")
    ]
    assert guessed(verdicts.write(tmp_path / "log.jsonl", [HEALTH] * 2000 + [flat])) == "requests"
    cells = [{"messages": ASKED, "usage.prompt_tokens": each} for each in ("1024", "1024.0", "1.024")]
    assert states("requests", cells) == ["count", "count", "not compared"]


@pytest.mark.parametrize("judge", ["scan"], indirect=True)
def test_equal_counts_are_never_called_equal_ids(judge, run_cli):
    row = exchanges()[0]
    report = judge("requests", [counted(row)] * 2)
    said = dict(what_was_proven(report, report.models[0]))
    assert report.verdict == "pass" and "the IDs of 2 requests logged with only a count" in said["not proven"]
    assert "token count is that of training, in 2 requests" in said["proven"] and "IDs" not in said["proven"]
    shown, signed = (
        run_cli("report", "report.json", "--format", each).output for each in ("text", "in-toto")
    )
    assert "equal counts 2" in shown and "0 tokens" not in shown
    assert '"WARNED"' in signed and "(token counts only)" in signed
    gated = run_cli("gate", "report.json", "--model", report.models[0].name).output
    assert "only token counts were compared in 2 logged requests" in gated
    (found,) = [each for each in judge("requests", [counted(row), counted(row, 7)]).findings if each.blocks]
    assert (found.rule, found.proven) == ("logged-count", False) and "1 of the 2 requests" in found.summary
    assert run_cli("repro", found.repro).exit_code == 1


def node(parent, role, ids, sampled=(), content="x"):
    mask = [False] * len(ids) + [True] * len(sampled)
    message = {"role": role, "content": content}
    fields = {"message": message, "sampled": bool(sampled), "token_ids": [*ids, *sampled], "mask": mask}
    return fields if parent is None else fields | {"parent": parent}


def test_a_graph_forks_where_a_prompt_did_not_keep_the_last_turn(states, completing, tmp_path):
    first = [node(None, "user", [50, 51]), node(0, "assistant", [60], [700, 800])]
    kept = [*first, node(1, "tool", [52]), node(2, "assistant", [60], [900])]
    forked = [
        *first,
        node(0, "assistant", [60, 700]),
        node(2, "tool", [52]),
        node(3, "assistant", [60], [900]),
    ]
    resampled = [
        *first,
        node(0, "assistant", [60], [701]),
        node(1, "tool", [52]),
        node(3, "assistant", [60], [9]),
    ]
    with_examples = [
        first[0],
        node(0, "assistant", [60, 61]),
        node(1, "user", [53]),
        node(2, "assistant", [], [9]),
    ]
    compacted = [*kept, node(None, "user", [55], content="Summary"), node(4, "assistant", [60], [9])]
    without_ids = [each | {"token_ids": [], "mask": []} for each in kept]
    graphs = kept, forked, resampled, with_examples, compacted, without_ids
    rows = [{"id": "e", "traces": [{"nodes": each}]} for each in graphs]
    found = states("rollouts", rows, model=completing)
    assert found == ["agreed", "lost", "agreed", "apart", "agreed", "not compared"]
    assert states("rollouts", [{"nodes": forked}]) == ["lost"]
    assert guessed(verdicts.write(tmp_path / "traces.jsonl", rows)) == "rollouts"
    with pytest.raises(InputError, match="`parent` is no earlier node"):
        states("rollouts", [{"nodes": [node(0, "assistant", [1], [2])]}])


def test_a_lone_turn_beside_a_longer_rollout_is_judged_and_hides_nothing(states, tokenizer):
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, return_dict=False)
    answer = tokenizer.encode("At noon.<|im_end|>")
    bridge = tokenizer.encode("\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n")

    def lone(sample):
        return [node(None, "user", prompt), node(0, "assistant", [], sample)]

    long = [*lone(answer), node(1, "user", bridge), node(2, "assistant", [], answer)]
    runs_on = lone(answer * 2)
    others = (
        {"nodes": lone(answer[1:])},
        {"nodes": runs_on},
        {"nodes": runs_on, "agent": {"trainable": False}},
    )
    rows = [{"traces": [{"nodes": long}, each]} for each in others]
    rows.append({"nodes": [*long, node(0, "assistant", [], answer * 2)]})
    assert states("rollouts", rows) == ["agreed", "sample-runs-on", "agreed", "sample-runs-on"]
    turns = [{"prompt_ids": each, "token_ids": answer} for each in (prompt, prompt + answer + bridge)]
    group = {"rollouts": [{"turns": turns}, {"turns": turns[:1]}]}
    assert states("rollouts", [group]) == ["agreed"]


def test_a_nodes_mask_must_fit_and_a_failed_rollout_is_no_input(states, tokenizer):
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, return_dict=False)
    answer = tokenizer.encode("At noon.<|im_end|>")
    bridge = tokenizer.encode("\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n")
    nodes = [node(None, "user", prompt), node(0, "assistant", [], answer)]
    nodes += [node(1, "user", bridge), node(2, "assistant", [], answer)]

    def changed(at, **fields):
        return {"nodes": [*nodes[:at], nodes[at] | fields, *nodes[at + 1 :]]}

    rows = [changed(at, mask=each["mask"] + each["mask"][-1:]) for at, each in enumerate(nodes)]
    assert states("rollouts", [*rows, changed(2, mask=[False])]) == ["labels-differ"] * 5
    assert states("rollouts", [changed(3, token_ids=[], mask=[])]) == ["not compared"]
    trains_a_question = {"nodes": [*nodes, node(3, "user", bridge) | {"mask": [True] * len(bridge)}]}
    assert states("rollouts", [trains_a_question])[0] not in ("agreed", "apart", "not compared")
    errors = {"errors": [{"type": "SandboxError"}]}
    failed = [{"nodes": nodes[:1]}, {"traces": [{"nodes": []} | errors]}, {"traces": []} | errors]
    failed.append({"turns": [], "error": "timeout"})
    assert states("rollouts", [*failed, {"nodes": nodes}]) == ["apart"] * 4 + ["agreed"]


def test_a_mask_may_not_train_what_stands_between_two_samples(states, tokenizer):
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, return_dict=False)
    answer = tokenizer.encode("At noon.<|im_end|>")
    bridge = tokenizer.encode("\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n")

    def rows(flag):
        between = [flag] * len(bridge)
        first = [node(None, "user", prompt), node(0, "assistant", [], answer)]
        nodes = [*first, node(1, "user", bridge) | {"mask": between}, node(2, "assistant", [], answer)]
        own = [False] * len(prompt) + [True] * len(answer)
        masks = (prompt, own), (prompt + answer + bridge, own + between + [True] * len(answer))
        turns = [{"prompt_ids": ids, "token_ids": answer, "loss_mask": mask} for ids, mask in masks]
        return [{"nodes": nodes}, {"turns": turns}]

    assert states("rollouts", rows(False)) == ["agreed"] * 2
    assert not {"agreed", "apart", "not compared"} & set(states("rollouts", rows(True)))


def test_a_batch_of_skyrl_is_a_row_for_each_rollout(states, tokenizer):
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, return_dict=False)
    answer = tokenizer.encode("At noon.<|im_end|>")
    whole = {
        "prompt_token_ids": [prompt] * 3,
        "response_ids": [answer] * 3,
        "loss_masks": [[1] * len(answer)] * 2 + [[1] * (len(answer) - 1) + [0]],
        "rewards": [0, 1, 0],
        "is_last_step": None,
    }
    found = states("rollouts", [whole])
    assert found[:2] == ["agreed"] * 2 and found[2] not in ("agreed", "not compared", "apart")
    with pytest.raises(InputError, match="differ in length"):
        states("rollouts", [whole | {"response_ids": [answer] * 2}])


def test_a_stepwise_batch_of_skyrl_is_cut_at_each_last_step(states, completing):
    steps = [*chain(0, turns=3), *chain(1, turns=2), *chain(2, turns=1)]
    steps[3]["token_ids"][-1] += 1
    stepwise = {
        "prompt_token_ids": [each["prompt_token_ids"] for each in steps],
        "response_ids": [each["token_ids"] + [60, 61] for each in steps],
        "loss_masks": [[1, 1, 1, 0, 0]] * 6,
        "is_last_step": [False, False, True, False, True, True],
    }
    assert states("rollouts", [stepwise], model=completing) == ["agreed", "lost", "apart"]


@pytest.mark.parametrize("write", [verdicts.write, write_csv])
def test_a_request_may_ask_to_write_on_past_eos(inspected, tokenizer, tmp_path, write):
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, return_dict=False)
    ids = {"prompt_token_ids": prompt, "token_ids": tokenizer.encode("Yes.<|im_end|> No.")}
    allowed = [{"ignore_eos": True}, {"min_tokens": 5}, {"sampling_params": {"min_new_tokens": 5}}]
    allowed += [{key: {"ignore_eos": True}} for key in ("extra_body", "sampling_params", "nvext")]
    options = [{}, {"ignore_eos": False, "min_tokens": 1}, *allowed]
    for prompted in ({"messages": ASKED}, {"input": ASKED}):
        rows = [prompted | ids | {"response": "Yes. No."} | each for each in options]
        path = write(tmp_path / f"log.{'csv' if write is write_csv else 'jsonl'}", rows)
        assert verdicts.states(inspected, "requests", path) == ["output-runs-on"] * 2 + ["agreed"] * 6


def test_a_logged_stop_token_may_have_the_id_0(loaded, tmp_path):
    inspected = loaded("smollm3")  # Its ID 0 is "!", which a server otherwise has to deliver.
    prompt, answer = inspected.side.encode(["Is it late?", " Yes"])
    choice = {"text": " Yes", "prompt_token_ids": prompt, "response_token_ids": [*answer, 0]}
    responses = ({"choices": [choice | {"matched_stop": each}]} for each in (0, None))
    rows = [{"request": {"prompt": "Is it late?"}, "response": each} for each in responses]
    path = verdicts.write(tmp_path / "log.jsonl", rows)
    assert [each == "output-lost" for each in verdicts.states(inspected, "requests", path)] == [False, True]


def served_as(inspected, sent, **served):
    return sent | {"prompt_token_ids": inspected.side.ask(Chat(**{"messages": ASKED} | served)).ids}


@pytest.mark.parametrize("write", [verdicts.write, write_csv])
def test_a_server_may_render_only_the_tool_that_a_request_forces(loaded, tmp_path, write):
    model, wind = loaded("tiny"), {"type": "function", "function": TOOLS[0]["function"] | {"name": "wind"}}
    sent = {"messages": ASKED, "tools": [*TOOLS, wind]}
    forced = sent | {"tool_choice": {"type": "function", "function": {"name": "wind"}}}
    by_responses = {
        "input": ASKED,
        "tools": [{"type": "function"} | each["function"] for each in sent["tools"]],
    }
    rows = [
        served_as(model, forced, tools=[wind]),
        served_as(model, forced, tools=sent["tools"]),
        served_as(model, by_responses | {"tool_choice": {"type": "function", "name": "wind"}}, tools=[wind]),
        served_as(model, forced, tools=TOOLS),
        served_as(model, forced),
        served_as(model, sent | {"tool_choice": "required"}, tools=[wind]),
    ]
    path = write(tmp_path / ("log.csv" if write is write_csv else "log.jsonl"), rows)
    assert verdicts.states(model, "requests", path) == ["agreed"] * 3 + ["differed"] * 3


def test_a_clients_spelling_is_not_taken_for_trainings(states, loaded):
    model, brief = loaded("mistral"), {"role": "system", "content": "Be brief."}
    parts = [{"role": "user", "content": [{"type": "text", "text": each} for each in ("Ebb?", "Flood?")]}]
    tools = json.loads(json.dumps(TOOLS, sort_keys=True))
    rows = [
        served_as(model, {"messages": ASKED, "tools": []}),
        served_as(model, {"messages": ASKED, "tools": tools}, tools=TOOLS),
        served_as(model, {"messages": [brief | {"role": "developer"}, *ASKED]}, messages=[brief, *ASKED]),
        served_as(model, {"messages": parts}, messages=[{"role": "user", "content": "Ebb? Flood?"}]),
        served_as(model, {"messages": parts}, messages=[{"role": "user", "content": "Ebb?"}]),
        served_as(model, {"messages": ASKED, "tools": TOOLS}, tools=tools),
    ]
    assert states("requests", rows, model=model) == ["agreed"] * 4 + ["differed"] * 2
    older = {"messages": ASKED, "functions": [each["function"] for each in TOOLS]}
    rows = [served_as(model, older, tools=TOOLS), served_as(model, older)]
    assert states("requests", rows, model=model) == ["agreed", "differed"]


def test_vllm_merges_system_messages_and_drops_empty_parts(states, inspected):
    brief, kind = ({"role": "system", "content": each} for each in ("Be brief.", "Be kind."))
    merged = [brief | {"content": "Be brief.\n\nBe kind."}, *ASKED]
    parts = [{"role": "user", "content": [{"type": "text", "text": each} for each in ("", "Ebb?", "")]}]
    rows = [
        served_as(inspected, {"messages": [brief, kind | {"role": "developer"}, *ASKED]}, messages=merged),
        served_as(inspected, {"messages": [brief, *ASKED, kind | {"role": "developer"}]}, messages=merged),
        served_as(inspected, {"messages": parts}, messages=[{"role": "user", "content": "Ebb?"}]),
        served_as(inspected, {"messages": [brief, kind, *ASKED]}, messages=merged),
    ]
    assert states("requests", rows) == ["agreed"] * 3 + ["differed"]


def test_what_vllm_makes_of_refusals_a_billing_line_and_terse_tools(states, pool, with_tools):
    model, brief = verdicts.inspect(pool, with_tools), {"role": "system", "content": "Be brief."}
    refused = {"role": "assistant", "content": "No."}

    def calling(arguments):
        return refused | {"tool_calls": [{"function": {"name": "tide", "arguments": arguments}}]}

    pairs = [
        (refused | {"content": None, "refusal": "No."}, refused),
        (refused | {"content": [{"type": "refusal", "refusal": "No."}]}, refused),
        (brief | {"content": "x-anthropic-billing-header: cch=1;\nBe brief."}, brief),
        (calling("null"), calling({})),
        (brief | {"content": "x-other: 1\nBe brief."}, brief),
    ]
    rows = [served_as(model, {"messages": [sent, *ASKED]}, messages=[read, *ASKED]) for sent, read in pairs]
    untyped = served_as(
        model, {"messages": ASKED, "tools": [{"function": TOOLS[0]["function"]}]}, tools=TOOLS
    )
    assert states("requests", [untyped, *rows], model=model) == ["agreed"] * 5 + ["differed"]


def test_ollamas_own_routes_are_compared_by_their_counts(states, loaded, tmp_path):
    model, brief = loaded("smollm3"), {"role": "system", "content": "Be brief."}
    right = model.side.ask(Chat([brief, *ASKED], template_kwargs={"enable_thinking": False}))
    chat = {"messages": [brief, *ASKED], "think": False}
    generate = {"system": "Be brief.", "prompt": ASKED[0]["content"], "think": False}
    for more, state in ((0, "agreed"), (50, "count")):
        done = {"done": True, "prompt_eval_count": len(right.ids) + more}
        chunks = [{"message": {"role": "assistant", "content": "At"}, "done": False}, done]
        rows = [
            {"request": chat, "response": chunks[0] | done},
            {"request": chat, "response": chunks},
            {"request": chat, "response": "\n".join(map(json.dumps, chunks))},
            {"request": generate, "response": done | {"response": "[1]", "context": [1]}},
            {"request": {"prompt": right.text, "raw": True}, "response": done},
            chat | done,
            generate | done | {"response": "At", "context": [1]},
        ]
        assert states("requests", rows, model=model) == [state] * len(rows)
    assert {guessed(verdicts.write(tmp_path / "log.jsonl", [row])) for row in rows} == {"requests"}
    assert states("requests", [{"request": generate | {"context": [1]}, "response": done}]) == [
        "not compared"
    ]
    loading = ({"model": "m"}, {"model": "m", "messages": []}, {"model": "m", "prompt": ""})
    rows = [{"request": each, "response": {"done": True, "done_reason": "load"}} for each in loading]
    assert states("requests", rows) == ["apart"] * 3


def test_template_arguments_may_have_columns_of_their_own(loaded, tmp_path):
    model, column = loaded("smollm3"), "request.chat_template_kwargs.enable_thinking"
    rows = [
        served_as(
            model, {"request.messages": ASKED, column: sent}, template_kwargs={"enable_thinking": served}
        )
        for sent, served in ((False, False), (None, True), (False, True))
    ]
    path = write_csv(tmp_path / "log.csv", rows)
    assert verdicts.states(model, "requests", path) == ["agreed", "agreed", "differed"]


def test_tokens_may_be_a_number(states, inspected):
    count = len(inspected.side.ask(Chat(ASKED)).ids)
    row = {"messages": ASKED, "usage": {"prompt_tokens": count}}
    assert states("requests", [row | {"tokens": each} for each in (57, {"in": count})]) == ["agreed"] * 2


@pytest.mark.parametrize("key", ["prompt_tokens", "input_tokens"])
def test_a_flat_row_may_have_its_count_beside_the_messages(states, inspected, tmp_path, key):
    count = len(inspected.side.ask(Chat(ASKED)).ids)
    right, wrong = ({"messages": ASKED, key: each} for each in (count, count + 7))
    served = wrong | {"response": {"usage": {key: count}}}
    estimated = wrong | {"call_type": "acompletion", "model_parameters": {}}
    assert states("requests", [right, wrong, served, estimated]) == [
        "agreed",
        "count",
        "agreed",
        "not compared",
    ]
    assert guessed(verdicts.write(tmp_path / "log.jsonl", [wrong])) == "requests"
    answered = {"messages": [*ASKED, {"role": "assistant", "content": "At noon."}], key: count}
    assert guessed(verdicts.write(tmp_path / "chats.jsonl", [answered])) == "chats"


def test_an_output_may_end_as_its_log_says(states, inspected, tokenizer):
    def row(written, **ending):
        choice = {"message": {"content": "Wait."}, "token_ids": tokenizer.encode(written), **ending}
        return served_as(inspected, {"messages": ASKED, "choices": [choice]})

    call = 'Wait.<tool_call>\n{"na'
    rows = [row("Wait.###", stop_reason="###"), row(call, finish_reason="length")]
    rows += [row("Wait.###"), row(call, finish_reason="stop"), row("Wait. Or go", finish_reason="length")]
    assert states("requests", rows) == ["agreed", "not compared", *["output-lost"] * 3]


@pytest.mark.parametrize("index", [None, 0])
def test_the_calls_of_a_whole_message_are_not_joined(states, inspected, tokenizer, index):
    calls = [{"name": "tide", "arguments": {"pier": at}} for at in (1, 2)]
    written = "".join(f"<tool_call>{json.dumps(each)}</tool_call>" for each in calls)
    functions = (each | {"arguments": json.dumps(each["arguments"])} for each in calls)
    message = {"content": None, "tool_calls": [{"index": index, "function": each} for each in functions]}
    choice = {"message": message, "response_token_ids": tokenizer.encode(written)}
    assert states("requests", [served_as(inspected, {"messages": ASKED, "choices": [choice]})]) == ["agreed"]
