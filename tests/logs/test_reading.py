"""The layouts in which gateways and trainers write logs, and how turns in rows of their own are joined."""

import csv
import json
import random
from pathlib import Path

import pandas as pd
import pytest

from parity.data import ReadOptions, read_table
from parity.data.discovery import find_sources
from parity.data.kinds import guess_kind
from parity.errors import InputError
from tests.logs import verdicts

INPUTS = Path(__file__).with_name("inputs")
HEALTH = {"method": "GET", "path": "/health", "status": 200}


def exchanges():
    """A correct exchange, one whose prompt lacks an ID, and one whose answer is cut."""
    rows = list(map(json.loads, (INPUTS / "sound.jsonl").read_text().splitlines()))[:3]
    rows[1]["response"]["prompt_token_ids"].pop()
    rows[2]["response"]["choices"][0]["message"]["content"] = ""
    return rows


def events(row):
    response, choice = row["response"], row["response"]["choices"][0]
    chunks = [
        {"choices": []},
        {"prompt_token_ids": response["prompt_token_ids"], "choices": [{"delta": {"role": "assistant"}}]},
        {"choices": [{"delta": choice["message"], "token_ids": choice["token_ids"]}]},
    ]
    return [
        ": keep-alive",
        "event: message",
        *(f"data: {json.dumps(each)}" for each in chunks),
        "data: [DONE]",
    ]


def flat(row):
    choice = row["response"]["choices"][0]
    return {
        "created": 1_790_000_000_000,
        "messages": row["request"]["messages"],
        "tools": None,
        "add_generation_prompt": True,
        "prompt_token_ids": row["response"]["prompt_token_ids"],
        "token_ids": choice["token_ids"],
        "response": choice["message"]["content"],
    }


LAYOUTS = {
    "bodies as strings": lambda row: {key: json.dumps(each) for key, each in row.items()},
    "bodies in envelopes": lambda row: {key: {"body": json.dumps(each)} for key, each in row.items()},
    "milliseconds": lambda row: row | {"response": row["response"] | {"created": 1_790_000_000_000}},
    "events as text": lambda row: row | {"response": "\n\n".join(events(row))},
    "events as lines": lambda row: row | {"response": events(row)},
    "chunks and an end mark": lambda row: row | {"response": [row["response"], "[DONE]"]},
    "flat": flat,
    "IDs with a point": lambda row: flat(row) | {"token_ids": list(map(float, flat(row)["token_ids"]))},
    "dotted": lambda row: pd.json_normalize(row).to_dict("records")[0],
}


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        for row in rows:
            writer.writerow({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()})
    return path


def guessed(*paths):
    return guess_kind(find_sources(list(map(str, paths)), ReadOptions()), ReadOptions())


@pytest.mark.parametrize("write", [verdicts.write, write_csv])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_log_is_read_as_one_after_any_number_of_health_checks(inspected, tmp_path, layout, write):
    name = "log.csv" if write is write_csv else "log.jsonl"
    path = write(tmp_path / name, [HEALTH] * 2000 + list(map(LAYOUTS[layout], exchanges())))
    assert guessed(path) == "requests"
    assert verdicts.states(inspected, "requests", path) == ["apart"] * 2000 + [
        "agreed",
        "differed",
        "output-lost",
    ]
    with pytest.raises(InputError, match="Check it with --requests"):
        read_table([str(path)], ReadOptions())


def test_columns_may_be_titled_as_in_a_spreadsheet(inspected, tmp_path):
    rows = [flat(each) | {"add_generation_prompt": "TRUE"} for each in exchanges()]
    titled = [{f"{key.replace('_', ' ').title()} ": each for key, each in row.items()} for row in rows]
    path = write_csv(tmp_path / "log.csv", titled)
    assert guessed(path) == "requests"
    assert verdicts.states(inspected, "requests", path) == ["agreed", "differed", "output-lost"]


def test_a_log_may_start_in_a_later_shard(tmp_path):
    first = verdicts.write(tmp_path / "a.jsonl", [HEALTH] * 3)
    second = verdicts.write(tmp_path / "b.jsonl", exchanges())
    assert (guessed(first), guessed(first, second)) == ("table", "requests")
    with pytest.raises(InputError, match="not a table"):
        read_table([str(first), str(second)], ReadOptions())


def test_a_table_may_have_columns_named_as_a_logs(tmp_path):
    rows = [{"request": "Open the door", "response": "No", "prompt_ids": 7}]
    assert guessed(write_csv(tmp_path / "table.csv", rows)) == "table"


def test_only_what_is_plainly_no_request_is_counted_apart(states):
    whole = exchanges()[0]
    request, response = whole["request"], whole["response"]
    without_ids = response | {"choices": [{"message": {"content": "At noon."}}]}
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    expected = [
        ("apart", {"request": request, "response": {"error": {"code": 400}}}),
        ("apart", {"request": request, "status": "429"}),
        ("apart", {"path": "/v1/embeddings", "input": "Tide?"}),
        ("apart", {"request": {"input": "Hi"}, "response": {"data": [{"embedding": [0.5]}]}}),
        ("apart", {"path": "/v1/rerank", "request": {"query": "Tide?", "documents": ["Ebb."]}}),
        (
            "apart",
            {"call_type": "aembedding", "messages": request["messages"], "usage": {"prompt_tokens": 2}},
        ),
        ("agreed", whole | {"status": 499}),
        ("not compared", {"request": request, "response": {"error": {"code": 500}}}),
        ("not compared", {"request": request}),
        ("not compared", {"request": request, "response": without_ids}),
        ("not compared", {"request": {"messages": picture}, "response": response}),
    ]
    assert states("requests", [row for _, row in expected]) == [state for state, _ in expected]
    with pytest.raises(InputError, match="no request with `messages`"):
        states("requests", [{"path": "/v1/other", "text": "Tide?"}])


def test_every_choice_has_its_prompt_compared(states, tokenizer):
    choices = [{"index": at, "prompt_token_ids": tokenizer.encode(each)} for at, each in enumerate("ab")]
    assert states("requests", [{"request": {"prompt": "a"}, "response": {"choices": choices}}]) == [
        "differed"
    ]


def chain(seed, opening=(50, 51, 52), first_output=None, turns=4):
    draw, prompt, rows = random.Random(seed), list(opening), []
    for turn in range(turns):
        output = first_output if first_output and not turn else draw.sample(range(100, 9000), 3)
        rows.append({"prompt_token_ids": prompt, "token_ids": output})
        prompt = [*prompt, *output, 60, 61, *draw.sample(range(100, 9000), draw.randint(1, 4))]
    return rows


ORDERS = {
    "numbers": lambda sample, turn: {"turn": turn + 1},
    "times": lambda sample, turn: {"timestamp": f"2026-01-01T10:{3 * sample + turn:02}:00Z"},
    "nothing": lambda sample, turn: {},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("first_output", [None, [70, 71]])
def test_samples_that_share_an_id_are_told_apart_in_any_order(states, completing, order, first_output):
    rows = [
        (turn, row | {"conversation_id": "q"} | ORDERS[order](sample, turn))
        for sample in range(8)
        for turn, row in enumerate(chain(sample, first_output=first_output))
    ]
    random.Random(0).shuffle(rows)
    shards = [row for _, row in rows[:11]], [row for _, row in rows[11:]]
    assert states("rollouts", *shards, model=completing) == [
        "agreed" if turn else "apart" for turn, _ in rows
    ]
    next(row for turn, row in rows if turn == 2)["token_ids"][-1] += 1
    assert sum(each not in ("agreed", "apart") for each in states("rollouts", *shards, model=completing)) == 1


def test_a_turn_that_skips_the_one_before_is_a_break(states):
    first, second, third = chain(0, turns=3)
    third["prompt_token_ids"] = second["prompt_token_ids"][:8] + list(range(200, 220))
    assert states("rollouts", [each | {"rollout_id": 1} for each in (third, second, first)])[0] == "lost"


def test_turns_that_cannot_be_joined_are_not_compared(states):
    first, second, third, _ = chain(0)
    assert states("rollouts", [first, second]) == ["not compared"] * 2
    assert states("rollouts", [third | {"rollout_id": 1, "turn": 2}]) == ["not compared"]
    other_problem = chain(1, opening=(50, 80, 81, 82))[0]
    found = states("rollouts", [first | {"rollout_id": 1}], [other_problem | {"rollout_id": 1}])
    assert found == ["not compared"] * 2  # The first does not use the chat template.
