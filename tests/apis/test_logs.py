"""Logs of the Responses and Messages APIs. record_log.py had the real vLLM write inputs/served.jsonl."""

import csv
import json
import re
from pathlib import Path

import pytest

from parity.cases import ApiChat, Chat
from parity.data import BadRecordError
from parity.data.images import NO_TEXT, holds_media
from parity.data.log_shapes import log_kind
from parity.inputs.requests.api_requests import of_items
from parity.inputs.requests.reading import logged_request
from parity.report import read_report
from tests.logs import verdicts

SERVED = Path(__file__).with_name("inputs") / "served.jsonl"


def served():
    return list(map(json.loads, SERVED.read_text().splitlines()))


@pytest.fixture(scope="module")
def inspected(_workers, model_folder):
    yield verdicts.inspect(_workers, model_folder("smollm3"))
    _workers.forget_models()


@pytest.fixture
def states(inspected, tmp_path):
    return lambda rows: verdicts.states(inspected, "requests", verdicts.write(tmp_path / "log.jsonl", rows))


def test_what_vllm_served_agrees_whole_and_streamed(states):
    assert states(served()) == ["agreed"] * 8


def test_no_request_with_an_image_url_is_sent(inspected):
    url, said = "http://127.0.0.1:1/a.png", [{"role": "user", "content": "hi"}]
    image = {"type": "image", "source": {"type": "url", "url": url}}
    # With a `uuid`, vLLM goes by a part's keys and not by its type.
    part = {"type": "input_text", "text": "hi", "image_url": url, "uuid": "1"}
    bodies = [
        ("responses", {"input": [{"role": "user", "content": [part]}]}),
        ("responses", {"input": [{"type": "function_call_output", "call_id": "1", "output": [part]}]}),
        ("messages", {"messages": [{"role": "assistant", "content": [image]}]}),
    ]
    for api, body in bodies:
        row = logged_request({"url": f"/v1/{api}", "request": body, "prompt_token_ids": [1]}, None)
        assert (row.prompts, row.gap) == ([], NO_TEXT)
        # As in a repro file, which passes no reader.
        assert inspected.side.ask(ApiChat(said, api=api, body=body)).error == NO_TEXT
    call = {"type": "tool_use", "id": "1", "name": "draw", "input": image}
    assert not holds_media({"messages": [{"role": "assistant", "content": [call]}]})


def test_other_layouts_read_alike(states, inspected, tmp_path):
    def as_events(row):
        lines = row["response"].splitlines() if isinstance(row["response"], str) else []
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        return row | {"response": events or row["response"]}

    whole = [row for row in served() if not row["request"]["stream"]]
    beside = ("prompt_token_ids", "token_ids")
    flat = [row["response"] | row["request"] | {key: row.get(key) for key in beside} for row in whole]
    as_text = [row | {"request": json.dumps(row["request"])} for row in served()]
    assert set(states([*map(as_events, served()), *flat, *as_text])) == {"agreed"}
    with (tmp_path / "log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in flat for key in row)))
        writer.writeheader()
        for row in flat:
            cells = {key: each for key, each in row.items() if each is not None}
            writer.writerow(
                {key: each if isinstance(each, str) else json.dumps(each) for key, each in cells.items()}
            )
    assert verdicts.states(inspected, "requests", tmp_path / "log.csv") == ["agreed"] * 4


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [("Be brief.", "Be terse.", "differed"), ("Good", "Bad", "output"), ("winds", "", "output")],
)
def test_a_changed_request_or_answer_differs(states, old, new, state):
    rows = [row for row in served() if "tools" not in row["request"]]
    found = states([json.loads(json.dumps(row).replace(old, new)) for row in rows])
    assert len(found) == 4 and all(each.startswith(state) for each in found)


def test_a_changed_call_differs(states):
    rows = [row for row in served() if "tools" in row["request"]]
    for row in rows:
        row["response"] = json.loads(json.dumps(row["response"]).replace("rest", "ude"))
    assert states(rows) == ["output"] * 4


def test_a_stream_that_lost_an_event_differs_though_its_last_one_is_whole(states):
    row = served()[2]
    events = [each for each in row["response"].split("\n\n") if '"delta":" fair"' not in each]
    assert states([row | {"response": "\n\n".join(events)}]) == ["output"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "no plain function"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "an item"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}]},
            "a file",
        ),
    ],
)
def test_what_cannot_be_rendered_is_not_compared_and_never_sent(states, more, words):
    row = served()[0]
    row["request"] |= more
    read = logged_request(row, None)
    assert words in read.gap and not read.prompts and read.outputs
    assert states([row]) == ["not compared"]


def test_a_log_without_ids_says_how_to_get_them_and_is_still_sent():
    responses, messages = served()[0], served()[4]
    responses["response"] |= {"input_messages": None, "output_messages": None}
    del messages["prompt_token_ids"], messages["token_ids"]
    for row, words in ((responses, "enable_response_messages"), (messages, "/v1/messages/render")):
        del row["response"]["usage"]
        read = logged_request(row, None)
        assert words in read.gap and read.prompts[0].case.body


@pytest.mark.parametrize("more", [0, 7])
def test_a_log_without_ids_is_compared_by_its_counts(states, more):
    def counted(row):
        text = json.dumps({key: row[key] for key in ("request", "response")})
        text = re.sub(r"(input|output)_messages", r"\1_unlogged", text)
        count = r'(?<="input_tokens": )[1-9]\d*|(?<=\\"input_tokens\\":)[1-9]\d*'
        return json.loads(re.sub(count, lambda found: str(int(found[0]) + more), text))

    rows = list(map(counted, served()))
    cached = counted(served()[4])
    cached["response"]["usage"]["input_tokens"] -= 48
    cached["response"]["usage"]["cache_read_input_tokens"] = 48
    flat = [rows[0]["response"] | rows[0]["request"], rows[4]["response"] | rows[4]["request"]]
    assert states([*rows, cached, *flat]) == ["count" if more else "agreed"] * 11
    assert set(map(log_kind, flat)) == {"requests"}


def test_an_outputs_ids_are_never_left_unread(states):
    row = served()[4]
    texts = ["<think>\nThey leave.\n</think>\nGoodbye, and fair winds.", "Hello.", None]
    found = states([row | {"url": "/v1/messages", "response": each} for each in texts])
    assert found == ["agreed", "output", "not compared"]


def test_a_rejected_request_is_counted_apart(states):
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "no"}}
    assert states([{"request": row["request"], "response": error} for row in served()[::4]]) == ["apart"] * 2


def test_a_request_is_counted_apart_whatever_it_was_rejected_for(states):
    responses, messages = (row["request"] for row in served()[::4])
    invalid = {"error": {"message": "1 validation error", "type": "Bad Request", "code": 400}}
    nested = {"type": "function", "function": {"name": "tide"}}
    rows = [
        {"request": responses | {"tools": [nested]}, "response": invalid},
        {"request": responses | {"reasoning": "high"}, "response": invalid},
        {"request": messages | {"messages": [{"content": "Tide?"}]}, "status": 400},
        {"request": messages, "response": {"type": "error", "error": {"type": "not_found_error"}}},
        {"request": messages, "response": {"type": "error", "error": {"type": "overloaded_error"}}},
    ]
    assert states(rows) == ["apart"] * 4 + ["not compared"]


def test_a_request_that_only_counts_is_counted_apart(states):
    row = {"request": served()[4]["request"]}
    rows = [row | {"response": {"input_tokens": 9}}, row | {"url": "/v1/messages/count_tokens?beta=true"}]
    assert states([*rows, served()[4] | {"input_tokens": 9}]) == ["apart", "apart", "agreed"]


def test_an_output_that_ran_out_of_tokens_inside_a_call_lost_nothing(states, inspected):
    (ids,) = inspected.side.encode(['<think>\nUse the tool.\n</think>\n<tool_call>\n{"'])
    responses, messages = served()[1], served()[5] | {"token_ids": ids}
    responses["response"]["output_messages"][0]["tokens"] = ids
    del responses["response"]["output"][1:], messages["response"]["content"][1:]
    responses["response"]["output"].append({"role": "assistant", "content": ""})
    assert states([responses, messages]) == ["output-lost"] * 2
    responses["response"]["status"], messages["response"]["stop_reason"] = "incomplete", "max_tokens"
    events = [
        {"type": "content_block_start", "content_block": messages["response"]["content"][0]},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
    ]
    assert states([responses, messages, messages | {"response": events}]) == ["not compared"] * 3


def test_a_stream_with_no_block_is_an_empty_answer(states):
    row = served()[6]
    row["response"] = "\n\n".join(each for each in row["response"].split("\n\n") if "_block_" not in each)
    assert states([row | {"token_ids": row["token_ids"][-1:]}, row]) == ["agreed", "output-lost"]


def test_an_agents_items_are_read_as_the_chat_that_they_spell(states, inspected):
    def served_as(system, *items, **request):
        chat = Chat([{"role": "system", "content": system}, asked])
        return {"request": {"input": items, **request}, "prompt_token_ids": inspected.side.ask(chat).ids}

    asked, rule = {"role": "user", "content": "When?"}, {"role": "developer", "content": "Use metres."}
    systems = ("Be brief.\n\nUse metres.", "Use metres.")
    rows = [served_as(each, rule, asked, instructions="Be brief.") for each in systems]
    assert states(rows) == ["agreed", "differed"]

    said, call = {"role": "assistant", "content": "Look."}, served()[1]["response"]["output"][-1]
    thought = served()[1]["response"]["output"][0]
    assert of_items([said, thought, call]) == of_items([thought, said, call])
    assert len(of_items([said, thought, said])) == 2


def test_claude_codes_billing_header_is_no_part_of_the_prompt(states):
    row = served()[4]
    texts = ("x-anthropic-billing-header: cch=1a2b", row["request"]["system"])
    row["request"]["system"] = [{"type": "text", "text": each} for each in texts]
    assert states([row]) == ["agreed"]


@pytest.mark.parametrize(
    "row",
    [
        {"request": {"input": [{"type": "function_call"}]}},
        {"request": {"input": [7]}},
        {"request": {"input": "Hi", "reasoning": "high"}},
        {"request": {"system": 7, "messages": [{"role": "user", "content": "Hi"}]}},
    ],
)
def test_a_damaged_row_is_a_bad_line(row):
    with pytest.raises(BadRecordError):
        logged_request(row, None)


def test_a_scan_recognises_such_a_log(run_cli, model_folder):
    verdicts.write(Path("log.jsonl"), served()[:4])
    done = run_cli("scan", model_folder("smollm3"), "log.jsonl", "--backend", "rust", "--report", "r.json")
    (log,) = read_report(Path("r.json")).models[0].logs
    assert done.exit_code == 0 and (log.kind, log.prompts, log.outputs) == ("requests", 4, 4)
